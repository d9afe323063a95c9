//! Taking over the finished cases of an earlier run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use crate::hardware::Platform;
use crate::output;
use crate::record::{Report, Row, command, store};

/// These facts must be the same in a run and its continuation.
fn identity<K>(report: &Report<K>) -> [(&'static str, String); 9] {
    let (run, device) = (&report.run, &report.device);
    let or_none = |value: &Option<String>| value.clone().unwrap_or_else(|| "none".into());
    [
        ("command", report.kind.to_string()),
        ("backend", device.label().into()),
        ("seed", run.seed.to_string()),
        ("card's grid", format!("{}x{}", device.grid[0], device.grid[1])),
        ("card", or_none(&device.board_id)),
        ("card description", run.card.clone()),
        ("ttnn version", or_none(&device.ttnn_version)),
        ("shard", or_none(&run.shard.map(|shard| shard.to_string()))),
        ("sweep (its cases, inputs, gate and timing)", run.sweep.clone()),
    ]
}

/// Moves the rows of the report at `path`, if there is one, into the empty `report`.
pub(super) fn take_over<K: DeserializeOwned>(
    path: &Path,
    report: &mut Report<K>,
    planned: &[Row<K>],
) -> Result<()> {
    ensure!(!output::is_stream(path), "cannot resume {}: it is a stream", path.display());
    if !path.try_exists()? {
        return Ok(());
    }
    let earlier = output::unguarded(|| store::load(path))?;
    // A source build keeps its version when it is rebuilt. Not every report names a build.
    let build = |device: &Platform| {
        Some(("ttnn build", device.facts.get("ttnn_build_id")?.as_str()?.to_owned()))
    };
    let facts = identity(&earlier).into_iter().zip(identity(report));
    for ((what, theirs), (_, ours)) in
        facts.chain(build(&earlier.device).zip(build(&report.device)))
    {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_build_of_ttnn_is_refused_only_where_both_are_known() {
        let built = |id: Option<&str>| {
            let json = include_str!("../../golden/reports/v1/tune.json");
            let report = store::from_json(serde_json::from_str(json).unwrap()).unwrap();
            let mut report = report.converted::<crate::record::MatmulKeys>().unwrap();
            report.device.facts.insert("ttnn_build_id".into(), id.into());
            report
        };
        let folder = tempfile::tempdir().unwrap();
        let (path, planned) = (folder.path().join("r.json"), built(None).rows);
        let resume = |earlier, now| {
            store::save(&path, &built(earlier)).unwrap();
            take_over(&path, &mut built(now), &planned)
        };
        for (earlier, now) in [(Some("aa"), Some("aa")), (None, Some("aa")), (Some("aa"), None)] {
            resume(earlier, now).unwrap();
        }
        let refusal = resume(Some("aa"), Some("bb")).unwrap_err().to_string();
        assert!(refusal.contains("ttnn build: aa there, bb here"), "{refusal}");
    }
}
