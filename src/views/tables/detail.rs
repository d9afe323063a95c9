//! How much of a report is printed.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The answer, on one screen.
    Brief,
    /// Everything, as `--verbose` asks.
    Full,
}

impl Detail {
    pub fn of(verbose: bool) -> Self {
        if verbose { Self::Full } else { Self::Brief }
    }

    /// Keeps a brief view's first few `sentences`, and says how many are left out.
    pub fn first_few(self, sentences: impl IntoIterator<Item = String>) -> Vec<String> {
        const FEW: usize = 2;
        let mut sentences = Vec::from_iter(sentences);
        if self == Self::Brief && sentences.len() > FEW + 1 {
            let rest = sentences.drain(FEW..).count();
            sentences.push(format!("--verbose shows {rest} more like these."));
        }
        sentences
    }
}
