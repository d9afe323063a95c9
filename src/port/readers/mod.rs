//! How each of ttnn's calls reads as ordinary operations, one file for each family.

mod activations;
mod attention;
mod cache;
mod elementwise;
mod embedding;
mod heads;
mod matmul;
mod movement;
mod norms;
mod reductions;
mod softmax;

use super::reading::Reader;

const FAMILIES: &[&[(&str, Reader)]] = &[
    attention::READERS,
    cache::READERS,
    elementwise::READERS,
    embedding::READERS,
    heads::READERS,
    matmul::READERS,
    movement::READERS,
    norms::READERS,
    reductions::READERS,
    softmax::READERS,
];

pub fn find(name: &str) -> Option<Reader> {
    let mut all = FAMILIES.iter().copied().flatten();
    all.find(|(known, _)| *known == name).map(|&(_, reader)| reader)
}
