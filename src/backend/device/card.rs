//! What Linux and Tenstorrent's driver, tt-kmd, say about the cards, without opening one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use serde_json::{Map, Value};

use super::processes::{self, entries};

const PCI_VENDOR: &str = "0x1e52";
/// How often the clock is read during a timing.
const CLOCK_POLL: Duration = Duration::from_millis(2);

/// The tree that holds `dev`, `sys` and `proc`.
pub struct Host(pub PathBuf);

#[derive(Debug, Clone, PartialEq)]
pub struct PciCard {
    /// The driver's number for it, which need not be ttnn's.
    pub number: u32,
    pub node: PathBuf,
    pub pci_address: Option<String>,
    /// Whether the host has no other card.
    pub is_alone: bool,
    attributes: PathBuf,
    openers: PathBuf,
}

fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|line| !line.is_empty())
}

fn name_of(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_str()?.to_owned())
}

impl Host {
    pub fn this() -> Self {
        Self("/".into())
    }

    /// Tenstorrent's devices on the bus, which show even without a driver.
    pub fn pci_addresses(&self) -> Vec<String> {
        let devices = entries(self.0.join("sys/bus/pci/devices"));
        let is_ours =
            |device: &&PathBuf| read_line(device.join("vendor")).is_some_and(|id| id == PCI_VENDOR);
        devices.iter().filter(is_ours).filter_map(|device| name_of(device)).collect()
    }

    pub fn driver_version(&self) -> Option<String> {
        read_line(self.0.join("sys/module/tenstorrent/version"))
    }

    /// How many 1 GiB pages are set aside.
    pub fn huge_pages(&self) -> usize {
        let count =
            read_line(self.0.join("sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages"));
        count.and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    /// Whether the huge pages are mounted in the one place where tt-umd looks.
    pub fn has_huge_page_mount(&self) -> bool {
        let mounts = read_line(self.0.join("proc/mounts")).unwrap_or_default();
        mounts.lines().any(|line| {
            line.contains(" /dev/hugepages-1G hugetlbfs ") && line.contains("pagesize=1024M")
        })
    }

    /// The cards that the driver offers, in ttnn's order: by PCI address.
    pub fn cards(&self) -> Vec<PciCard> {
        let nodes = entries(self.0.join("dev/tenstorrent"));
        let numbered: Vec<(u32, PathBuf)> = nodes
            .into_iter()
            .filter_map(|node| Some((name_of(&node)?.parse().ok()?, node)))
            .collect();
        let is_alone = numbered.len() == 1;
        let describe = |(number, node)| {
            let attributes = self.0.join(format!("sys/class/tenstorrent/tenstorrent!{number}"));
            let device = fs::read_link(attributes.join("device")).ok();
            let pci_address = device.as_deref().and_then(name_of);
            let openers = self.0.join(format!("proc/driver/tenstorrent/{number}/pids"));
            PciCard { number, node, pci_address, is_alone, attributes, openers }
        };
        let mut cards: Vec<PciCard> = numbered.into_iter().map(describe).collect();
        cards.sort_by_key(|card| (card.pci_address.clone(), card.number));
        cards
    }

    /// The card that ttnn calls `device_id` when `TT_VISIBLE_DEVICES` is `visible`: a list of
    /// places in the order of all cards, or of parts of PCI addresses. An empty list hides every
    /// card. `None` on a host with no card.
    pub fn select(&self, device_id: u32, visible: Option<&str>) -> Result<Option<PciCard>, String> {
        let cards = self.cards();
        if cards.is_empty() {
            return Ok(None);
        }
        let words: Vec<&str> = visible
            .unwrap_or("")
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .collect();
        let is_visible = |(place, card): &(usize, PciCard)| {
            let names = |word: &&str| match word.parse::<usize>() {
                Ok(number) => number == *place,
                Err(_) => card.pci_address.as_ref().is_some_and(|address| address.contains(word)),
            };
            visible.is_none() || words.iter().any(names)
        };
        let offered: Vec<_> = cards.into_iter().enumerate().filter(is_visible).collect();
        let count = offered.len();
        let limit =
            if visible.is_none() { "this machine has" } else { "TT_VISIBLE_DEVICES leaves" };
        let chosen = offered.into_iter().nth(device_id as usize).map(|(_, card)| Some(card));
        chosen.ok_or(format!(
            "there is no card for --device-id {device_id}: {limit} {count}, counted from 0"
        ))
    }
}

impl PciCard {
    fn attribute(&self, name: &str) -> Option<String> {
        read_line(self.attributes.join(name))
    }

    pub fn serial(&self) -> Option<String> {
        self.attribute("tt_serial")
    }

    /// Such as `p150a`.
    pub fn model(&self) -> Option<String> {
        self.attribute("tt_card_type")
    }

    pub fn firmware(&self) -> Option<String> {
        self.attribute("tt_fw_bundle_ver")
    }

    /// Whether an IOMMU translates the card's addresses, which makes huge pages needless.
    pub fn has_iommu(&self) -> bool {
        self.attribute("device/iommu_group/type").is_some_and(|kind| kind.starts_with("DMA"))
    }

    fn clock_mhz(&self) -> Option<f64> {
        self.attribute("tt_aiclk")?.parse().ok()
    }

    /// Runs `work`, and gives the lowest clock meanwhile. A throttled clock is back up once it is done.
    pub fn watch_clock<T>(&self, work: impl FnOnce() -> T) -> (T, Option<f64>) {
        let (working, ended) = channel::<()>();
        let poll = move || {
            let goes_on = || ended.recv_timeout(CLOCK_POLL) == Err(RecvTimeoutError::Timeout);
            let ticks = std::iter::once(()).chain(std::iter::from_fn(|| goes_on().then_some(())));
            ticks.filter_map(|()| self.clock_mhz()).reduce(f64::min)
        };
        std::thread::scope(move |scope| {
            let watcher = scope.spawn(poll);
            let result = work();
            drop(working);
            (result, watcher.join().ok().flatten())
        })
    }

    /// Widens the recorded ranges of clock and temperature by a fresh reading, and by the lowest
    /// clock that was watched, so that throttling shows.
    pub fn record_telemetry(&self, facts: &mut Map<String, Value>, lowest_mhz: Option<f64>) {
        let number = |text: String| text.parse::<f64>().ok();
        let sensors = entries(self.attributes.join("device/hwmon"));
        let millidegrees = sensors.iter().find_map(|sensor| read_line(sensor.join("temp1_input")));
        for (key, reading) in [
            ("aiclk_mhz", self.clock_mhz()),
            ("aiclk_mhz", lowest_mhz),
            ("temperature_c", millidegrees.and_then(number).map(|value| value / 1000.0)),
        ] {
            let Some(reading) = reading else { continue };
            if facts.get(key).is_none_or(Value::is_null) {
                facts.insert(key.into(), reading.into());
            }
            let range = facts.entry(format!("{key}_range")).or_insert(Value::Null);
            let [low, high] = [0, 1].map(|end| range[end].as_f64().unwrap_or(reading));
            *range = [low.min(reading), high.max(reading)].into();
        }
    }

    /// The processes that have the card open. The driver's list covers other users, and gives 0 for
    /// a process in another container; older drivers have no list.
    pub fn users(&self) -> Vec<u32> {
        let listed = read_line(&self.openers).unwrap_or_default();
        let mut pids: Vec<u32> =
            listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
        pids.extend(processes::with_file_open(&self.node));
        pids.sort_unstable();
        pids.dedup();
        pids
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    pub fn write(host: &Host, path: &str, text: &str) {
        let path = host.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// A tree laid out as tt-kmd documents it, with a card at each address.
    pub fn host_with(root: &Path, addresses: &[&str]) -> Host {
        let host = Host(root.into());
        write(&host, "sys/bus/pci/devices/0000:00:01.0/vendor", "0x8086\n");
        for (number, address) in addresses.iter().enumerate() {
            let class = format!("sys/class/tenstorrent/tenstorrent!{number}");
            let device = format!("sys/bus/pci/devices/{address}");
            write(&host, &format!("dev/tenstorrent/{number}"), "");
            write(&host, &format!("{class}/tt_aiclk"), "1350\n");
            write(&host, &format!("{device}/vendor"), "0x1e52\n");
            write(&host, &format!("{device}/hwmon/hwmon3/temp1_input"), "48500\n");
            std::os::unix::fs::symlink(root.join(device), root.join(class).join("device")).unwrap();
        }
        host
    }

    #[test]
    fn device_ids_follow_pci_order_among_the_visible_cards() {
        let root = tempfile::tempdir().unwrap();
        let host = host_with(root.path(), &["0000:c1:00.0", "0000:01:00.0", "0000:41:00.0"]);
        write(&host, "dev/tenstorrent/by-id/blackhole-1", "");
        let number = |id, visible| host.select(id, visible).map(|card| card.unwrap().number);
        assert_eq!(host.pci_addresses().len(), 3);
        assert_eq!([0, 1, 2].map(|id| number(id, None).unwrap()), [1, 2, 0]);
        assert_eq!(number(0, Some("2")), Ok(0));
        assert_eq!(number(0, Some("c1:00, 41:00.0")), Ok(2));
        assert!(number(3, None).unwrap_err().contains("this machine has 3"));
        assert!(number(1, Some("0")).unwrap_err().contains("TT_VISIBLE_DEVICES leaves 1"));
        assert!(number(0, Some("")).unwrap_err().contains("TT_VISIBLE_DEVICES leaves 0"));
    }

    #[test]
    fn telemetry_keeps_the_first_reading_and_the_range() {
        let root = tempfile::tempdir().unwrap();
        let host = host_with(root.path(), &["0000:01:00.0"]);
        let mut facts = Map::new();
        host.cards()[0].record_telemetry(&mut facts, None);
        write(&host, "sys/class/tenstorrent/tenstorrent!0/tt_aiclk", "1100\n");
        write(&host, "sys/bus/pci/devices/0000:01:00.0/hwmon/hwmon3/temp1_input", "90000\n");
        host.cards()[0].record_telemetry(&mut facts, Some(900.0));
        let expected = json!({
            "aiclk_mhz": 1350.0, "aiclk_mhz_range": [900.0, 1350.0],
            "temperature_c": 48.5, "temperature_c_range": [48.5, 90.0],
        });
        assert_eq!(Value::Object(facts), expected);
    }

    #[test]
    fn a_clock_that_drops_only_during_the_work_is_seen() {
        let root = tempfile::tempdir().unwrap();
        let host = host_with(root.path(), &["0000:01:00.0"]);
        let clock = "sys/class/tenstorrent/tenstorrent!0/tt_aiclk";
        let ((), lowest) = host.cards()[0].watch_clock(|| {
            for mhz in ["1350", "1012", "1350"] {
                write(&host, clock, mhz);
                std::thread::sleep(CLOCK_POLL * 150);
            }
        });
        assert_eq!(lowest, Some(1012.0));
        fs::remove_file(host.0.join(clock)).unwrap();
        assert_eq!(host.cards()[0].watch_clock(|| ()).1, None);
    }
}
