//! A robot's action groups and their errors. The actions in the robot's units are the policies' own.

use std::path::Path;

use gr00t_bench::metrics::{Limits, Measure};
use gr00t_bench::tensor::Tensor;
use gr00t_bench::tensor::files::{Checkpoint, TensorFile};
use gr00t_bench::workload::policy::score::{Actions, Robot, failure, worst_of};
use serde_json::{Value, json};

use crate::common::{Folder, golden};

const SHAPE: [usize; 2] = [10, 20];

/// A recorded checkpoint's processor files, beside weights that nothing reads.
fn copy_of(name: &str) -> Folder {
    let folder = Folder::new();
    for entry in std::fs::read_dir(golden(&format!("models/{name}/checkpoint"))).unwrap().flatten()
    {
        if entry.path().is_file() && !entry.file_name().to_string_lossy().starts_with("model") {
            std::fs::copy(entry.path(), folder.path(entry.file_name())).unwrap();
        }
    }
    std::fs::copy(golden("models/gr00t/model.safetensors"), folder.path("model.safetensors"))
        .unwrap();
    folder
}

fn edit(folder: &Folder, file: &str, change: impl Fn(&mut Value)) {
    let mut value = serde_json::from_slice(&std::fs::read(folder.path(file)).unwrap()).unwrap();
    change(&mut value);
    std::fs::write(folder.path(file), value.to_string()).unwrap();
}

fn robot_in(folder: &Folder, id: Option<usize>, tag: Option<&str>) -> anyhow::Result<Robot> {
    Robot::of(&Checkpoint::open(&folder.path("").to_string_lossy())?, id, tag, SHAPE)
}

fn recorded(name: &str, tensor: &str) -> Tensor {
    let path = golden(&format!("models/{name}/units.safetensors"));
    TensorFile::open(Path::new(&path)).unwrap().read(tensor).unwrap()
}

#[track_caller]
fn assert_near(ours: Option<f64>, expected: f64) {
    let ours = ours.unwrap();
    assert!((ours - expected).abs() < 2e-5 * expected.abs().max(0.1), "{ours} is not {expected}");
}

#[test]
fn actions_reach_the_robots_units_as_each_policy_decodes_them() {
    let joints = ["action[0]", "action[1]", "action[2]", "action[3]", "action[4]", "action[5]"];
    let cases: [(_, _, _, &[&str]); 4] = [
        ("gr00t_n16", None, "new_embodiment", &["left_arm", "wrist_pose", "waist", "gripper"]),
        ("gr00t_n16", Some(1), "oxe_widowx", &["x", "yaw", "gripper"]),
        ("gr00t_n17_lerobot", Some(10), "new_embodiment", &["single_arm", "gripper"]),
        ("lerobot_absolute", None, "new_embodiment", &joints),
    ];
    for (name, id, tag, names) in cases {
        let robot = robot_in(&copy_of(name), id, None).unwrap();
        assert_eq!(robot.embodiment, id.unwrap_or(10));
        assert_eq!(robot.cameras, Some(if name == "gr00t_n16" { 2 } else { 3 }));
        let figures = Actions { robot: &robot, reference: &[recorded(name, "raw")] }.figures();
        assert_eq!(Vec::from_iter(figures.groups.iter().map(|group| &group.name)), names);
        let expected = recorded(name, tag);
        let columns = Vec::from_iter(figures.groups.iter().flat_map(|group| &group.trajectory));
        assert_eq!([columns[0].len(), columns.len()], [expected.rows(), expected.cols()]);
        for (place, &wanted) in expected.data().iter().enumerate() {
            assert_near(columns[place % columns.len()][place / columns.len()], wanted.into());
        }
    }
}

#[test]
fn percentiles_replace_the_range_of_absolute_groups_only() {
    let folder = copy_of("gr00t_n16");
    edit(&folder, "processor_config.json", |own| {
        own["processor_kwargs"]["use_percentiles"] = json!(true)
    });
    let robot = robot_in(&folder, None, None).unwrap();
    let figures = Actions { robot: &robot, reference: &[recorded("gr00t_n16", "raw")] }.figures();
    let expected = recorded("gr00t_n16", "percentiles");
    let columns = figures.groups.iter().flat_map(|group| &group.trajectory);
    for (column, values) in columns.enumerate() {
        assert_near(values[7], expected.row(7)[column].into());
    }
}

/// Two observations of two seeds, in which every value is that of its seed.
fn constant(seeds: [f32; 2]) -> Vec<Tensor> {
    vec![Tensor::from_rows([2, 10, 20], |row, values| values.fill(seeds[row / 10])); 2]
}

#[test]
fn an_error_counts_in_its_own_group_and_padding_counts_in_none() {
    let folder = copy_of("gr00t_n16");
    edit(&folder, "statistics.json", |all| {
        all["new_embodiment"]["action"]["gripper"] = json!({ "min": [0], "max": [100] })
    });
    let robot = robot_in(&folder, Some(10), None).unwrap();
    let reference = constant([0.5, -0.5]);
    let actions = Actions { robot: &robot, reference: &reference };
    let mut variant = reference.clone();
    // The gripper is column 15, and the robot takes 8 steps of 16 columns.
    let second_seed = &mut variant[1].data_mut()[200..];
    second_seed[3 * 20 + 15] += 0.4;
    second_seed[3 * 20 + 16] += 9.0;
    second_seed[8 * 20] += 9.0;

    let errors = actions.errors(&variant);
    assert!(errors[..3].iter().all(|group| group.worst_error == Some(0.0)));
    let gripper = &errors[3];
    assert_near(gripper.worst_error, 20.0);
    assert_near(gripper.typical_error, 20.0 / 32f64.sqrt());
    assert_near(gripper.seed_spread, 50.0 / 2f64.sqrt());
    assert_eq!((gripper.worst_observation, gripper.accuracy.worst_at), (Some(1), Some([3, 15])));
    assert_near(worst_of(&errors).rel_l2, 0.8 / 32f64.sqrt());
    let weights = actions.weights();
    assert_near(Some(weights.row(3)[15].into()), 2.0 / 8f64.sqrt());
    assert_eq!([weights.row(3)[16], weights.row(8)[0]], [0.0, 0.0]);

    let gate = |limit| Limits::from_iter([(Measure::RelL2, Some(limit))]);
    assert_eq!(failure(&errors, &gate(0.15)), None);
    assert!(failure(&errors, &gate(0.1)).unwrap().contains("group gripper, rel_l2 0.14142"));
    variant[0].data_mut()[0] = f32::INFINITY;
    let reason = failure(&actions.errors(&variant), &gate(0.15)).unwrap();
    assert!(reason.contains("left_arm, 1 values are not finite"), "{reason}");
}

#[test]
fn a_group_that_barely_moves_is_judged_against_its_range() {
    let robot = Robot::without_statistics(0, SHAPE);
    let actions = Actions { robot: &robot, reference: &constant([0.001, -0.001]) };
    let accuracy = worst_of(&actions.errors(&constant([-0.001, 0.001])));
    assert_near(accuracy.rel_l2, 0.008);
    assert_eq!((accuracy.pcc, accuracy.gain), (None, None));
}

#[test]
fn missing_or_doubtful_statistics_are_named() {
    for name in ["gr00t_n16", "gr00t_n17_lerobot"] {
        let robot = robot_in(&copy_of(name), Some(5), None).unwrap();
        assert!(
            !robot.has_units && robot.notes[0].contains("no action statistics for embodiment 5")
        );
    }
    let folder = copy_of("gr00t_n16");
    edit(&folder, "embodiment_id.json", |ids| ids["oxe_widowx"] = json!(10));
    assert!(robot_in(&folder, Some(10), None).unwrap().notes[0].contains("not of oxe_widowx"));
    let named = robot_in(&folder, Some(10), Some("oxe_widowx")).unwrap();
    assert_eq!((&*named.groups[0].name, named.notes.len()), ("x", 0));

    edit(&folder, "statistics.json", |all| all["new_embodiment"]["relative_action"] = json!({}));
    let error = format!("{:#}", robot_in(&folder, Some(10), None).unwrap_err());
    assert!(error.ends_with("relative_action.left_arm.min: it is missing"), "{error}");
}
