//! Merges, comparisons, exports and the HTML page.
#![deprecated = "use the subcommand of the same name"]

use anyhow::Result;

use super::{Kind, Report, Row};
use crate::{record, views};

fn typed(named: &[(String, Report)]) -> Vec<(String, record::Report)> {
    named.iter().map(|(name, report)| (name.clone(), report.typed())).collect()
}

pub mod compare {
    use super::*;
    use crate::views::compare::Comparison as Typed;
    pub use crate::views::compare::{Change, Rule};

    type Judged = Option<Option<(Change, String)>>;

    impl Rule {
        pub fn judge_times(&self, old: &Row, new: &Row, measured: bool) -> Judged {
            let [old, new] = [old, new].map(|row| row.typed(Kind::DitBlock));
            let (mut differences, _) =
                views::compare::times::judge(self, &[(&old, &new)], measured);
            Some(differences.pop()??.map(|found| (found.change, found.detail)))
        }

        pub fn judge_errors(&self, old: &Row, new: &Row) -> Judged {
            let [old, new] = [old, new].map(|row| row.typed(Kind::DitBlock));
            Some(self.error_difference(&old, &new)?.map(|found| (found.change, found.detail)))
        }
    }

    pub struct Comparison<'a> {
        reports: [record::Report; 2],
        rule: Rule,
        has_regression: bool,
        borrowed: std::marker::PhantomData<&'a Report>,
    }

    impl<'a> Comparison<'a> {
        pub fn of(old: &'a Report, new: &'a Report, rule: Rule) -> Result<Self> {
            let reports = [old.typed(), new.typed()];
            let has_regression = Typed::of(&reports[0], &reports[1], rule)?.has_regression();
            Ok(Self { reports, rule, has_regression, borrowed: Default::default() })
        }

        pub fn has_regression(&self) -> bool {
            self.has_regression
        }

        pub fn text(&self, limit: usize) -> String {
            self.typed().map(|typed| typed.text(limit)).unwrap_or_default()
        }

        pub fn markdown(&self, limit: usize) -> String {
            self.typed().map(|typed| typed.markdown(limit)).unwrap_or_default()
        }

        fn typed(&self) -> Result<Typed<'_>> {
            Typed::of(&self.reports[0], &self.reports[1], self.rule)
        }
    }
}

pub mod export {
    use super::*;
    pub use crate::views::export::Format;

    pub fn export(report: &Report, format: Format, winners_only: bool) -> Result<String> {
        views::export::export(&report.typed(), format, winners_only)
    }
}

pub mod html {
    use super::*;

    pub fn page(reports: &[(String, Report)]) -> Result<String> {
        views::html::page(&typed(reports))
    }
}

pub mod merge {
    use super::*;

    pub type Part = (String, Report);

    pub struct Merged {
        pub report: Report,
        pub problems: Vec<String>,
        pub mixed_cards: Vec<String>,
    }

    pub fn merge(parts: Vec<Part>) -> Result<Merged> {
        let merged = views::merge::merge(typed(&parts))?;
        let (problems, mixed_cards) = (merged.failures, merged.mixed_cards);
        Ok(Merged { report: Report::of(merged.report)?, problems, mixed_cards })
    }
}

pub mod original {
    pub use crate::compat::report::store::load as load_any;
}
