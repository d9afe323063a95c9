//! Running the command that resets the card.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::card::PciCard;
use super::{CardSession, environment, processes};
use crate::backend::BackendError;

#[derive(Debug, PartialEq)]
pub enum Reset {
    /// There is no card, or the user wants no resets.
    NotWanted,
    /// Why a reset that is wanted cannot be made.
    Withheld(String),
    /// The line for the shell.
    Command(String),
}

impl Reset {
    /// What to do now. No worker of ours may be running, so whoever has the card open is someone else.
    pub fn decide(session: &CardSession) -> Self {
        let tt_smi = environment::find_program("tt-smi", &session.python);
        Self::choose(
            session.options.reset_command.as_deref(),
            session.card.as_ref(),
            tt_smi.as_deref(),
        )
    }

    fn choose(given: Option<&str>, card: Option<&PciCard>, tt_smi: Option<&Path>) -> Self {
        let line = match (given, card, tt_smi) {
            (Some(line), ..) if !line.trim().is_empty() => line.to_owned(),
            (Some(_), ..) | (None, None, _) => return Self::NotWanted,
            (None, Some(_), None) => return Self::Withheld("tt-smi is not installed".into()),
            (None, Some(card), Some(tt_smi)) => {
                // Releases of tt-smi differ in what a bare number means, and older ones take nothing else.
                let is_unambiguous = card.is_alone && card.number == 0;
                let target = if is_unambiguous { "0".into() } else { card.node.to_string_lossy() };
                let line = shlex::try_join([&*tt_smi.to_string_lossy(), "-r", &target]);
                line.unwrap_or_default()
            }
        };
        match card.map(PciCard::users).filter(|users| !users.is_empty()) {
            Some(users) => Self::Withheld(format!("it is open in {}", processes::describe(&users))),
            None => Self::Command(line),
        }
    }
}

pub fn run(line: &str, session: &CardSession) -> Result<(), BackendError> {
    let failed = |how: String| BackendError::Failed(format!("the reset command `{line}` {how}"));
    session.log.note(format_args!("running {line}"));
    let log_size = session.log.size();
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).stdin(Stdio::null()).process_group(0);
    command.env("GR00T_BENCH_DEVICE_ID", session.options.device_id.to_string());
    command.envs(session.card.as_ref().map(|card| ("GR00T_BENCH_CARD", &card.node)));
    // After a reset tt-smi looks for every visible card, and a wedged neighbour would stall it. The
    // user's own command may number the cards, so it keeps them all.
    let only_card = session.only_card().filter(|_| session.options.reset_command.is_none());
    command.envs(only_card.map(|address| (environment::VISIBLE_DEVICES, address)));
    let child = session.log.capture(&mut command).and_then(|()| command.spawn());
    let mut child = child.map_err(|error| failed(format!("did not start: {error}")))?;

    let patience = session.start_patience();
    match processes::finish(&mut child, patience, || session.is_interrupted()) {
        _ if session.is_interrupted() => Err(BackendError::Interrupted),
        Some(status) if status.success() => Ok(()),
        Some(status) => {
            let last_words = session.log.last_line_since(log_size).map(|line| format!(": {line}"));
            Err(failed(format!("failed ({status}){}", last_words.unwrap_or_default())))
        }
        None => Err(failed(format!("did not finish in {} s", patience.as_secs()))),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use clap::{Args, FromArgMatches};

    use super::super::DeviceOptions;
    use super::super::card::tests::{host_with, write};
    use super::*;

    fn default_for(card: Option<&PciCard>) -> Reset {
        Reset::choose(None, card, Some(Path::new("/bin/tt-smi")))
    }

    #[test]
    fn the_default_resets_only_the_card_in_use_and_nothing_without_one() {
        let (one, two) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let alone = host_with(one.path(), &["0000:01:00.0"]).cards();
        assert_eq!(default_for(alone.first()), Reset::Command("/bin/tt-smi -r 0".into()));
        let pair = host_with(two.path(), &["0000:41:00.0", "0000:01:00.0"]).cards();
        let by_node = format!("/bin/tt-smi -r {}/dev/tenstorrent/1", two.path().display());
        assert_eq!(default_for(pair.first()), Reset::Command(by_node));
        assert_eq!(default_for(None), Reset::NotWanted);
        assert_eq!(Reset::choose(Some(""), alone.first(), None), Reset::NotWanted);
    }

    #[test]
    fn a_card_that_another_process_has_open_is_never_reset() {
        let root = tempfile::tempdir().unwrap();
        let host = host_with(root.path(), &["0000:01:00.0"]);
        let card = host.cards().remove(0);
        let choose = || Reset::choose(Some("my-reset"), Some(&card), None);

        let node = File::open(&card.node).unwrap();
        let mut user = Command::new("sleep").arg("60").stdin(node).spawn().unwrap();
        let while_open = choose();
        user.kill().unwrap();
        user.wait().unwrap();
        assert!(matches!(while_open, Reset::Withheld(why) if why.contains(&user.id().to_string())));

        // This is how the driver lists a process in another container.
        write(&host, "proc/driver/tenstorrent/0/pids", "0\n");
        assert!(matches!(choose(), Reset::Withheld(why) if why.contains("cannot be seen")));
    }

    #[test]
    fn the_default_command_sees_only_the_card_in_use() {
        let root = tempfile::tempdir().unwrap();
        let log = root.path().join("log");
        let flags = DeviceOptions::augment_args(clap::Command::new("test")).get_matches_from([
            "test",
            "--device-log",
            log.to_str().unwrap(),
        ]);
        let options = DeviceOptions::from_arg_matches(&flags).unwrap();
        let mut session =
            CardSession::new(&options, [[11, 10], [8, 1]], Default::default()).unwrap();
        session.card = host_with(root.path(), &["0000:41:00.0", "0000:01:00.0"]).cards().pop();
        let check = r#"test "$TT_VISIBLE_DEVICES" = 0000:41:00.0"#;
        assert_eq!(run(check, &session), Ok(()));
        session.options.reset_command = Some(check.into());
        assert!(run(check, &session).is_err());
    }
}
