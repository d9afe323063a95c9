//! The arithmetic of divisors.

/// The divisors come in rising order.
pub(super) fn divisors(number: usize) -> Vec<usize> {
    let small = (1..=number.isqrt()).filter(|divisor| number.is_multiple_of(*divisor));
    let mut all: Vec<usize> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all
}

/// Every block that divides `whole`, by rising height and then by rising width.
pub(super) fn dividing_blocks(whole: [usize; 2]) -> Vec<[usize; 2]> {
    let [heights, widths] = whole.map(divisors);
    heights.iter().flat_map(|&h| widths.iter().map(move |&w| [h, w])).collect()
}

pub(super) fn largest_divisor(number: usize, at_most: usize) -> usize {
    (1..=at_most).rev().find(|divisor| number.is_multiple_of(*divisor)).unwrap_or(1)
}

pub fn gcd(first: usize, second: usize) -> usize {
    if second == 0 { first } else { gcd(second, first % second) }
}
