//! Taking over the finished cases of an earlier run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use crate::output;
use crate::record::{Keys, Report, Row, command, store};

/// These must be the same in a run and its continuation. A build comes last, since not every report
/// names one; a source build keeps its version when it is rebuilt.
fn identity<K: Keys>(report: &Report<K>) -> impl Iterator<Item = (String, String)> {
    let device = &report.device;
    let shard = report.run.shard.map(|shard| shard.to_string());
    let own =
        [("card", &device.board_id), ("ttnn version", &device.ttnn_version), ("shard", &shard)]
            .map(|(what, value)| (what.into(), value.clone().unwrap_or_else(|| "none".into())));
    let build = device.facts.get("ttnn_build_id").and_then(|id| id.as_str());
    report
        .run_facts()
        .into_iter()
        .chain(own)
        .chain(build.map(|id| ("ttnn build".into(), id.into())))
}

/// Moves the rows of the report at `path`, if there is one, into the empty `report`.
pub(super) fn take_over<K: Keys + DeserializeOwned>(
    path: &Path,
    report: &mut Report<K>,
    planned: &[Row<K>],
) -> Result<()> {
    ensure!(!output::is_stream(path), "cannot resume {}: it is a stream", path.display());
    if !path.try_exists()? {
        return Ok(());
    }
    let earlier = output::unguarded(|| store::load(path))?;
    for ((what, theirs), (_, ours)) in identity(&earlier).zip(identity(report)) {
        if theirs != ours {
            bail!(
                "cannot resume {}: it has another {what}: {theirs} there, {ours} here. Run `{}` \
                 with --resume, or choose another --out",
                path.display(),
                command::typed(&earlier.run.command)
            );
        }
    }
    let mut unmatched: HashMap<usize, &str> =
        planned.iter().map(|row| (row.index, row.id.as_str())).collect();
    if let Some(unexpected) =
        earlier.rows.iter().find(|row| unmatched.remove(&row.index) != Some(&row.id))
    {
        bail!(
            "cannot resume {}: its case {} is repeated or not in this sweep",
            path.display(),
            unexpected.id
        );
    }
    report.run.started = earlier.run.started;
    report.wall_s = earlier.wall_s;
    let rows: Result<_, _> = earlier.rows.into_iter().map(Row::parsed).collect();
    report.rows =
        rows.with_context(|| format!("cannot resume {}: a case is damaged", path.display()))?;
    Ok(())
}
