//! Softmax, and the forms of a norm that only a user's program has.

use serde_json::{Value, json};

use crate::common::{Folder, json_lines};
use crate::number;

#[test]
fn a_softmax_along_any_dimension_is_close_to_f64() {
    for dim in [0, 1, -2, -1] {
        let folder = Folder::new();
        let flags = "--dtypes bf16 --placements dram --fidelities HiFi4 --out r.json";
        folder.emulate(&format!("op softmax --shape 2x3x40x50 --set dim={dim} {flags}")).exits(0);
        let errors = Vec::from_iter(folder.rows("r.json").iter().map(|row| number(row, "rel_l2")));
        assert_eq!(errors.len(), 4);
        assert!(errors.iter().all(|&error| error < 0.03), "{dim}: {errors:?}");
        assert!(errors.iter().any(|&error| error < 0.003), "{dim}: {errors:?}");
    }
}

/// Each figure is the sum of the buffers that ttnn 0.81.1 allocates on the mock device.
#[test]
fn each_kernel_takes_the_l1_that_ttnn_gives_it() {
    let of = |shape: &[usize]| json!({ "shape": shape });
    let bfp8 = |shape: &[usize]| json!({ "shape": shape, "dtype": "bfp8" });
    let softmax = |dim: isize, inputs: &[Value]| json!({ "op": "softmax", "dim": dim, "default_compute": true, "inputs": inputs });
    let layer_norm = |shape: [usize; 2]| {
        let (x, vector) = (of(&shape), of(&[1, shape[1]]));
        json!({ "op": "layer_norm", "inputs": [x, vector, vector, x] })
    };
    let rms_inputs = json!([bfp8(&[40, 200]), bfp8(&[1, 200]), null, of(&[40, 200])]);
    let row_major_weight = json!({ "shape": [1, 1, 128, 32], "row_major": true });
    let wide_inputs = [of(&[32, 4096]), row_major_weight];
    let cases = [
        (softmax(-1, &[of(&[2, 4, 50, 50])]), 38_912),
        (softmax(-1, &[of(&[2, 2, 64, 64]), of(&[2, 1, 1, 64])]), 53_248),
        (softmax(-1, &[of(&[32, 32_000])]), 532_480),
        (softmax(-1, &[of(&[1, 2, 1, 40, 70])]), 55_296),
        (softmax(2, &[of(&[1, 2, 50, 70])]), 43_008),
        (softmax(1, &[of(&[2, 5, 40, 70])]), 30_720),
        (
            json!({ "op": "softmax", "dim": 0, "fp32_acc": false, "inputs": [bfp8(&[4000, 40])] }),
            22_784,
        ),
        (layer_norm([64, 128]), 204_800),
        (layer_norm([32, 4100]), 602_112),
        (json!({ "op": "rms_norm", "inputs": rms_inputs }), 170_496),
        (json!({ "op": "rms_norm", "fp32_acc": true, "inputs": wide_inputs }), 1_146_880),
    ];
    let folder = Folder::new();
    folder
        .write("cases.jsonl", String::from_iter(cases.iter().map(|(case, _)| format!("{case}\n"))));
    let answers = json_lines(&folder.run("predict cases.jsonl").exits(0).stdout);
    assert_eq!(answers.len(), cases.len());
    for (answer, (case, bytes)) in answers.iter().zip(cases) {
        assert_eq!(answer["l1_bytes"], 111_744 + bytes, "{case}");
    }
}
