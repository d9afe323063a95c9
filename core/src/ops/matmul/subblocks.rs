//! The part of an output block that the destination registers hold at once.

/// Every subblock of at most `max_tiles` that divides `block`.
pub fn subblocks(
    [height, width]: [usize; 2],
    max_tiles: usize,
) -> impl Iterator<Item = [usize; 2]> {
    (1..=max_tiles)
        .flat_map(move |h| (1..=max_tiles / h).map(move |w| [h, w]))
        .filter(move |[h, w]| height % h == 0 && width % w == 0)
}

/// The largest of `choices`; between equals the squarest, then the taller.
pub fn largest(choices: impl Iterator<Item = [usize; 2]>) -> [usize; 2] {
    choices.max_by_key(|&[h, w]| (h * w, h.min(w), h)).unwrap_or([1, 1])
}

/// The subblock that ttnn prefers for `block`.
pub fn subblock(block: [usize; 2], max_tiles: usize) -> [usize; 2] {
    largest(subblocks(block, max_tiles))
}
