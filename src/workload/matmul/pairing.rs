//! Which of the user's activations goes with which weight.

use anyhow::{Result, bail};
use log::Level;

const PAIRS_SHOWN: usize = 4;

/// These words tell no activation from another.
const FILLERS: [&str; 9] =
    ["input", "inputs", "in", "x", "act", "activation", "activations", "hidden", "states"];

/// A tensor's name, and the K that it has or takes.
pub(super) type Named<'a> = (&'a str, usize);

/// The place in `activations` of each weight's partner.
pub(super) fn partners(weights: &[Named], activations: &[Named]) -> Result<Vec<usize>> {
    if let [(only, _)] = activations {
        if let Some((weight, _)) = weights.iter().find(|(name, _)| layers_differ(name, only)) {
            log::warn!("{weight} takes {only}, which names another layer");
        }
        return Ok(vec![0; weights.len()]);
    }
    let by_name: Vec<_> = weights.iter().map(|weight| nearest(weight, activations)).collect();
    let is_numbered = |all: &[Named]| all.iter().any(|(name, _)| !layer_numbers(name).is_empty());
    let may_go_in_order =
        weights.len() == activations.len() && !(is_numbered(weights) && is_numbered(activations));
    let is_list = activations.iter().all(|(name, _)| name.parse::<usize>().is_ok());
    let places = match by_name.iter().position(Option::is_none) {
        lonely if may_go_in_order && (lonely.is_some() || is_list) => (0..weights.len()).collect(),
        Some(lonely) => bail!(
            "--activations matches {} tensors, and their names do not single one out for {}; give \
             one for all layers, or name each after its layer",
            activations.len(),
            weights[lonely].0
        ),
        None => Vec::from_iter(by_name.into_iter().flatten()),
    };
    for (number, ((weight, _), &place)) in weights.iter().zip(&places).enumerate() {
        let level = if number < PAIRS_SHOWN { Level::Info } else { Level::Debug };
        log::log!(level, "{weight} takes {}", activations[place].0);
    }
    if weights.len() > PAIRS_SHOWN && !log::log_enabled!(Level::Debug) {
        log::info!("--verbose lists all {} pairs", weights.len());
    }
    Ok(places)
}

/// The activation of the weight's own layer whose name is most like the weight's, unless two tie.
fn nearest(&(weight, k): &Named, activations: &[Named]) -> Option<usize> {
    let weight_words = words(weight);
    let likeness = |(place, &(name, width)): (usize, &Named)| {
        let (shared, foreign): (Vec<_>, Vec<_>) = (words(name).into_iter())
            .filter(|word| !FILLERS.contains(&word.as_str()))
            .partition(|word| weight_words.contains(word));
        let score = shared.len() as isize - 2 * foreign.len() as isize;
        (!shared.is_empty() && !layers_differ(weight, name)).then_some(((score, width == k), place))
    };
    let mut ranked: Vec<_> = activations.iter().enumerate().filter_map(likeness).collect();
    ranked.sort_unstable();
    let (best, place) = ranked.pop()?;
    ranked.last().is_none_or(|(second, _)| *second < best).then_some(place)
}

/// The words of a name in lower case. `layer07` gives `layer` and `7`, but `fc1` is one word.
fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in name.to_lowercase().split(|c: char| !c.is_alphanumeric()) {
        let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let counts_layers = ["", "l", "h", "layer", "layers", "block", "blocks"].contains(&stem);
        match word[stem.len()..].parse::<usize>() {
            Ok(number) if counts_layers => words.extend([stem.into(), number.to_string()]),
            _ => words.push(word.to_owned()),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// A bare number is a place in a saved list, and names no layer.
fn layer_numbers(name: &str) -> Vec<usize> {
    let words = words(name);
    words.iter().filter(|_| words.len() > 1).filter_map(|word| word.parse().ok()).collect()
}

fn layers_differ(left: &str, right: &str) -> bool {
    layer_numbers(left).into_iter().zip(layer_numbers(right)).any(|(left, right)| left != right)
}
