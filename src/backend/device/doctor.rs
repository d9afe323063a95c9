//! Looks at everything that the device backend needs, in the order in which it would be set up.
//! It opens the device under its lock, and never resets it.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use nix::unistd::{AccessFlags, access};

use super::card::{Host, PciCard};
use super::child::WorkerProcess;
use super::connection::Connection;
use super::reset::Reset;
use super::{CardSession, DeviceOptions, environment, health, processes, remedy};
use crate::backend::BackendError;
use crate::backend::emulator::TTNN_VERSION;
use crate::hardware::Grid;

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Ok,
    /// Runs can go ahead; this is how to do better.
    Warning(String),
    /// Runs cannot; this is the fix.
    Missing(String),
    /// Not looked at, because it is not needed or depends on something that is missing.
    Skipped,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Diagnosis {
    pub subject: &'static str,
    pub found: String,
    pub verdict: Verdict,
}

#[derive(Default)]
struct Diagnoses(Vec<Diagnosis>);

pub fn examine(
    options: &DeviceOptions,
    expected_grids: [Grid; 2],
    interrupted: Arc<AtomicBool>,
) -> Result<Vec<Diagnosis>, BackendError> {
    let mut session = CardSession::new(options, expected_grids, interrupted)?;
    let mut findings = Diagnoses::default();
    match environment::stand_in() {
        Some(kind) => {
            let fix =
                format!("unset {} and {} to use a card", environment::MOCK, environment::SIMULATOR);
            findings.warn(
                "card",
                format!("ttnn is told to use the {kind}, which gives no times"),
                fix,
            );
            findings.add("driver", format!("the {kind} needs none"), Verdict::Skipped);
        }
        None => findings.hardware(&Host::this(), session.card.as_ref()),
    }
    if session.card.is_some() {
        findings.reset(&session);
    }
    let worker = findings.software(&session);
    let has_device = session.card.is_some() || environment::stand_in().is_some();
    match worker.filter(|_| has_device) {
        Some(worker) => findings.device(worker, &mut session),
        None => findings.add("grid", "the device was not opened", Verdict::Skipped),
    }
    if session.is_interrupted() { Err(BackendError::Interrupted) } else { Ok(findings.0) }
}

impl Diagnoses {
    fn add(&mut self, subject: &'static str, found: impl Into<String>, verdict: Verdict) {
        self.0.push(Diagnosis { subject, found: found.into(), verdict });
    }

    fn missing(&mut self, subject: &'static str, found: impl Into<String>, fix: impl Into<String>) {
        self.add(subject, found, Verdict::Missing(fix.into()));
    }

    fn warn(&mut self, subject: &'static str, found: impl Into<String>, fix: impl Into<String>) {
        self.add(subject, found, Verdict::Warning(fix.into()));
    }

    /// The backend's errors end in their own advice, after a semicolon.
    fn failed(&mut self, subject: &'static str, error: &BackendError) {
        let error = error.to_string();
        let (found, fix) = error.rsplit_once("; ").unwrap_or((&error, "see the message"));
        self.missing(subject, found, fix);
    }

    fn hardware(&mut self, host: &Host, card: Option<&PciCard>) {
        let install =
            "install tt-kmd (github.com/tenstorrent/tt-kmd) and run `sudo modprobe tenstorrent`";
        let driver = host.driver_version().map(|version| format!("tt-kmd {version}"));
        let Some(card) = card else {
            match host.pci_addresses().join(", ").as_str() {
                "" => self.missing(
                    "card",
                    "no Tenstorrent device on the PCI bus",
                    "check its power cable and `lspci -d 1e52:`; without a card, use --backend emulator",
                ),
                addresses => self.add("card", format!("at {addresses}"), Verdict::Ok),
            }
            return match driver {
                Some(driver) => self.missing(
                    "driver",
                    format!("{driver} offers nothing in /dev/tenstorrent"),
                    "look at `sudo dmesg`; give a container `--device /dev/tenstorrent`",
                ),
                None => self.missing("driver", "tt-kmd is not loaded", install),
            };
        };
        let firmware = card.firmware().map(|version| format!("firmware {version}"));
        let parts = [
            card.model(),
            Some(card.node.display().to_string()),
            card.pci_address.clone(),
            firmware,
        ];
        self.add("card", parts.into_iter().flatten().collect::<Vec<_>>().join(", "), Verdict::Ok);

        match access(&card.node, AccessFlags::R_OK | AccessFlags::W_OK) {
            Ok(()) => self.add("driver", driver.unwrap_or("tt-kmd".into()), Verdict::Ok),
            Err(error) => self.missing(
                "driver",
                format!("cannot open {}: {}", card.node.display(), error.desc()),
                "install tt-kmd's udev rule, or give your user access to that file",
            ),
        }
        match host.huge_pages() {
            _ if card.has_iommu() => {
                self.add("host memory", "mapped through the IOMMU", Verdict::Ok)
            }
            0 => {
                let fix =
                    "install tenstorrent-tools (github.com/tenstorrent/tt-system-tools) and reboot";
                self.warn("host memory", "no IOMMU and no 1 GiB huge pages", fix);
            }
            pages if !host.has_huge_page_mount() => {
                let found =
                    format!("{pages} huge pages of 1 GiB, not mounted at /dev/hugepages-1G");
                let fix = "run `sudo systemctl start 'dev-hugepages\\x2d1G.mount'`; \
                    give a container `-v /dev/hugepages-1G:/dev/hugepages-1G`";
                self.warn("host memory", found, fix);
            }
            pages => self.add("host memory", format!("{pages} huge pages of 1 GiB"), Verdict::Ok),
        }
    }

    /// tt-smi takes a card's `/dev` path from release 4.2 on.
    fn tt_smi(&mut self, version: &str) {
        let numbers = version.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse::<u32>);
        let fix = "`pip install 'tt-smi>=4.2'`, which can reset one card of several";
        let verdict = if numbers.ge([4, 2]) { Verdict::Ok } else { Verdict::Warning(fix.into()) };
        self.add("tt-smi", version, verdict);
    }

    fn reset(&mut self, session: &CardSession) {
        let tt_smi = environment::find_program("tt-smi", &session.python);
        if let Some(tt_smi) = tt_smi.filter(|_| session.options.reset_command.is_none()) {
            self.tt_smi(&version_of(&tt_smi, session).unwrap_or("an unknown release".into()));
        }
        match Reset::decide(session) {
            Reset::Command(line) => self.add("reset", line, Verdict::Ok),
            Reset::NotWanted => self.add("reset", "turned off", Verdict::Skipped),
            Reset::Withheld(why) => {
                let fix = "a reset needs `pip install tt-smi` or --reset-command, and a card that no one else has open";
                self.warn("reset", format!("not possible now: {why}"), fix);
            }
        }
    }

    /// Returns the worker if it loaded ttnn.
    fn software(&mut self, session: &CardSession) -> Option<WorkerProcess> {
        let python = session.python.display();
        let loaded = match version_of(&session.python, session) {
            Some(version) => {
                self.add("Python", format!("{python} ({version})"), Verdict::Ok);
                WorkerProcess::load(session).inspect_err(|error| self.failed("ttnn", error)).ok()
            }
            None => {
                let fix =
                    "install Python 3.10 or 3.12, and name it with --python or GR00T_BENCH_PYTHON";
                self.missing("Python", format!("cannot run {python}"), fix);
                self.add("ttnn", "needs Python", Verdict::Skipped);
                None
            }
        };
        let installation = loaded.as_ref().map(|(_, installation)| installation);
        let directory = installation.and_then(|installation| installation.directory.as_deref());
        if let Some(installation) = installation {
            let version = installation.version.as_deref().unwrap_or("an unknown release");
            let place = directory.map(|path| format!(" in {}", path.display())).unwrap_or_default();
            let advice = format!(
                "the emulator and the legality check follow ttnn=={TTNN_VERSION}; others may differ"
            );
            let verdict =
                if version == TTNN_VERSION { Verdict::Ok } else { Verdict::Warning(advice) };
            self.add("ttnn", format!("{version}{place}"), verdict);
        }
        self.sfpi(directory, session);
        loaded.map(|(worker, _)| worker)
    }

    /// ttnn compiles its kernels with the first SFPI that it finds in these places.
    fn sfpi(&mut self, ttnn: Option<&Path>, session: &CardSession) {
        let root = environment::runtime_root(ttnn);
        let wanted = root.as_ref().and_then(|root| {
            let text = fs::read_to_string(root.join("tt_metal/sfpi-version")).ok()?;
            let version = text.lines().find_map(|line| line.strip_prefix("sfpi_version="))?;
            Some(version.trim_matches(['\'', '"']).to_owned())
        });
        let fix = format!(
            "install {} from github.com/tenstorrent/sfpi/releases in /opt/tenstorrent/sfpi",
            wanted.as_deref().unwrap_or("the release that ttnn names")
        );
        let mut folders = root
            .iter()
            .map(|root| root.join("runtime/sfpi"))
            .chain(["/opt/tenstorrent/sfpi".into()]);
        let found = folders.find_map(|folder| {
            Some((version_of(&folder.join("compiler/bin/riscv-tt-elf-g++"), session)?, folder))
        });
        let Some((version, folder)) = found else {
            return self.missing("SFPI", "the kernel compiler is not installed", fix);
        };
        let is_wanted = wanted.is_none_or(|wanted| version.contains(&wanted));
        let verdict = if is_wanted { Verdict::Ok } else { Verdict::Warning(fix) };
        self.add("SFPI", format!("{version} in {}", folder.display()), verdict);
    }

    fn device(&mut self, worker: WorkerProcess, session: &mut CardSession) {
        if let Err(error) = session.lock() {
            self.failed("lock", &error);
            return self.add("grid", "the device was not opened", Verdict::Skipped);
        }
        let fix = format!(
            "fix the above, or reset the card with `tt-smi -r`; see {}",
            session.log.path.display()
        );
        let explain = |error| remedy::explain(error, BackendError::Unusable);
        let mut connection = match Connection::open(worker, session).map_err(explain) {
            Ok(connection) => connection,
            Err(error @ BackendError::Unusable(_)) => return self.failed("grid", &error),
            Err(error) => {
                return self.missing("grid", format!("cannot open the device: {error}"), fix);
            }
        };
        let [columns, rows] = connection.platform.grid;
        match session.check_grids(&connection.platform) {
            Ok(()) => self.add("grid", format!("{columns}x{rows}"), Verdict::Ok),
            Err(error) => self.failed("grid", &error),
        }
        let success = if connection.platform.computes() {
            "a sum on every core was right"
        } else {
            "a sum was accepted"
        };
        match health::probe(&mut connection)
            .map_err(explain)
            .and_then(|()| connection.process.close())
        {
            Ok(()) => self.add("health", success, Verdict::Ok),
            Err(error @ BackendError::Unusable(_)) => self.failed("health", &error),
            Err(error) => self.missing("health", error.to_string(), fix),
        }
    }
}

/// The first line of `program --version`.
fn version_of(program: &Path, session: &CardSession) -> Option<String> {
    let output = tempfile::NamedTempFile::new().ok()?;
    let mut command = Command::new(program);
    command.arg("--version").stdin(Stdio::null()).process_group(0);
    command.stdout(output.reopen().ok()?).stderr(output.reopen().ok()?);
    let status = processes::finish(&mut command.spawn().ok()?, session.start_patience(), || {
        session.is_interrupted()
    });
    status.filter(|status| status.success())?;
    Some(fs::read_to_string(output.path()).ok()?.lines().next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::super::card::tests::{host_with, write};
    use super::*;

    fn fixes(host: &Host) -> Vec<(&'static str, String)> {
        let mut findings = Diagnoses::default();
        findings.hardware(host, host.cards().first());
        let fix = |finding: Diagnosis| match finding.verdict {
            Verdict::Missing(fix) | Verdict::Warning(fix) => Some((finding.subject, fix)),
            _ => None,
        };
        findings.0.into_iter().filter_map(fix).collect()
    }

    #[test]
    fn each_stage_of_setting_up_a_card_gets_its_own_fix() {
        let root = tempfile::tempdir().unwrap();
        let host = host_with(root.path(), &[]);
        assert!(matches!(fixes(&host)[..], [("card", _), ("driver", _)]));
        write(&host, "sys/bus/pci/devices/0000:01:00.0/vendor", "0x1e52\n");
        assert!(matches!(&fixes(&host)[..], [("driver", fix)] if fix.contains("modprobe")));
        write(&host, "sys/module/tenstorrent/version", "2.5.0\n");
        assert!(
            matches!(&fixes(&host)[..], [("driver", fix)] if fix.contains("--device /dev/tenstorrent"))
        );
        host_with(root.path(), &["0000:01:00.0"]);
        assert!(matches!(fixes(&host)[..], [("host memory", _)]));
        write(&host, "sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages", "4\n");
        assert!(matches!(&fixes(&host)[..], [("host memory", fix)] if fix.contains("mount")));
        write(
            &host,
            "proc/mounts",
            "hugetlbfs /dev/hugepages-1G hugetlbfs rw,pagesize=1024M 0 0\n",
        );
        assert_eq!(fixes(&host), []);
    }

    #[test]
    fn a_tt_smi_before_4_2_gets_a_warning() {
        let mut findings = Diagnoses::default();
        for version in ["3.0.39", "4.1.2", "unknown", "4.2.0", "4.10.0", "6.8.0"] {
            findings.tt_smi(version);
        }
        let passed = findings.0.iter().map(|finding| finding.verdict == Verdict::Ok);
        assert!(passed.eq([false, false, false, true, true, true]));
    }
}
