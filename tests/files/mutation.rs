//! A seeded mutation fuzzer: whatever is done to a file, reading it gives values or an error.
//!
//! For a longer hunt: `FUZZ_ROUNDS=1000000 FUZZ_SEED=2 cargo test --test files mutation`.

use std::io::Read;
use std::panic::catch_unwind;

use crate::{archive_of, fixture, open_bytes};

/// Sizes at the edges of their types, as pickle instructions, and instructions that reshape the stack.
const TOKENS: [&[u8]; 16] = [
    b"K\x00",
    b"J\xff\xff\xff\xff",
    b"J\xff\xff\xff\x7f",
    b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\x8a\x08\x00\x00\x00\x00\x00\x00\x00\x40",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"18446744073709551615",
    b"h\x01",
    b"q\x01",
    b"(",
    b")",
    b"t",
    b"0",
    b"R",
    b"Q",
    b"a",
];

/// Marsaglia's xorshift.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 >> 11) as usize % bound
    }
}

fn mutate(original: &[u8], dice: &mut Dice) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=dice.below(3) {
        let at = dice.below(bytes.len());
        let token = TOKENS[dice.below(TOKENS.len())];
        let (removed, inserted) = match dice.below(6) {
            0 => (1, vec![dice.below(256) as u8]),
            1 => (1, vec![bytes[at] ^ (1 << dice.below(8))]),
            2 => (token.len(), token.to_vec()),
            3 => (dice.below(3), token.to_vec()),
            4 => (dice.below(8), Vec::new()),
            _ => (0, original.iter().skip(dice.below(original.len())).take(12).copied().collect()),
        };
        bytes.splice(at..bytes.len().min(at + removed), inserted);
    }
    bytes
}

/// Whether the file opened.
fn read_everything(bytes: &[u8]) -> bool {
    let Ok(file) = open_bytes(bytes) else { return false };
    for name in file.names() {
        let shape = file.shape(&name).unwrap();
        // A broadcast view within the limit is legal, and only slow.
        let count: f64 = shape.iter().map(|&size| size as f64).product();
        if !(1e5..2e9).contains(&count)
            && let Ok(tensor) = file.read(&name)
        {
            assert_eq!(tensor.shape(), shape);
        }
    }
    true
}

fn pickle_of(name: &str) -> Vec<u8> {
    let mut archive = zip::ZipArchive::new(std::fs::File::open(fixture(name)).unwrap()).unwrap();
    let entry = archive.file_names().find(|name| name.ends_with("data.pkl")).unwrap().to_owned();
    let mut pickle = Vec::new();
    archive.by_name(&entry).unwrap().read_to_end(&mut pickle).unwrap();
    pickle
}

#[test]
fn no_damage_causes_a_panic() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rounds, seed) = (setting("FUZZ_ROUNDS", 4000), setting("FUZZ_SEED", 1));
    let files = ["views_legacy.pt", "views_deflated.pt", "bare.pt", "dtypes.safetensors"]
        .map(|name| std::fs::read(fixture(name)).unwrap());
    // Damage to a pickle inside its archive would seldom get past the archive's own structure.
    let pickles =
        ["views.pt", "views_protocol4.pt", "with_attribute.pt", "parameter.pt"].map(pickle_of);
    let mut dice = Dice(0x9e37_79b9_7f4a_7c15 ^ seed);
    let mut opened = 0;
    for round in 0..rounds {
        let bytes = match dice.below(8) {
            pick @ 0..4 => mutate(&files[pick], &mut dice),
            pick => archive_of(&mutate(&pickles[pick - 4], &mut dice)),
        };
        let Ok(did_open) = catch_unwind(|| read_everything(&bytes)) else {
            panic!("round {round} of seed {seed} panicked on b\"{}\"", bytes.escape_ascii());
        };
        opened += u64::from(did_open);
    }
    assert!(opened > rounds / 20, "only {opened} files got past the first checks");
}
