//! Small profiles in the format of tt-metal's profiler.
#![allow(dead_code)] // Each test binary uses its own share of these.

pub const DURATION: &str = "DEVICE KERNEL DURATION [ns]";
pub const DRAM: &str = "DRAM_INTERLEAVED";
pub const L1: &str = "L1_INTERLEAVED";

/// A line holds its cells under their columns' names.
#[derive(Clone, Default)]
pub struct Line(pub Vec<(String, String)>);

impl Line {
    pub fn with(mut self, column: &str, cell: impl ToString) -> Self {
        match self.0.iter_mut().find(|(name, _)| name == column) {
            Some((_, old)) => *old = cell.to_string(),
            None => self.0.push((column.into(), cell.to_string())),
        }
        self
    }

    pub fn get(&self, column: &str) -> &str {
        self.0.iter().find(|(name, _)| name == column).map_or("", |(_, cell)| cell)
    }

    pub fn signpost(name: &str) -> Self {
        Self::default().with("OP CODE", name).with("OP TYPE", "signpost")
    }

    pub fn operation(code: &str, ns: u64) -> Self {
        let line = Self::default().with("OP CODE", code).with("OP TYPE", "tt_dnn_device");
        let line = line.with("DEVICE ID", 0).with("DEVICE ARCH", "blackhole");
        line.with("ATTRIBUTES", "{}").with("AVAILABLE WORKER CORE COUNT", 110).with(DURATION, ns)
    }

    /// Makes a bf16 matmul in DRAM, at HiFi4 with 32-bit accumulation in the packer.
    pub fn matmul([m, k, n]: [usize; 3], config: &str, ns: u64) -> Self {
        let attributes = format!(
            "{{'compute_kernel_config': 'ComputeKernelConfig(math_fidelity=HiFi4;math_approx_mode=0;\
             fp32_dest_acc_en=1;packer_l1_acc=1)'; 'global_cb': 'std::nullopt'; 'output_tile': \
             'Tile(tile_shape={{32; 32}};num_faces=4)'; 'program_config': '{config}'; \
             'transpose_b': 'false'; 'user_core_coord': 'std::nullopt'; \
             'user_fused_activation': 'std::nullopt'}}"
        );
        Self::operation("MatmulDeviceOperation", ns)
            .with("ATTRIBUTES", attributes)
            .tensor("INPUT_0", [1, m, k], DRAM)
            .tensor("INPUT_1", [1, k, n], DRAM)
            .tensor("OUTPUT_0", [1, m, n], DRAM)
    }

    pub fn tensor(self, role: &str, [batch, rows, cols]: [usize; 3], memory: &str) -> Self {
        let padded = |size: usize| format!("{}[{size}]", size.next_multiple_of(32));
        self.with(&format!("{role}_W_PAD[LOGICAL]"), "1[1]")
            .with(&format!("{role}_Z_PAD[LOGICAL]"), format!("{batch}[{batch}]"))
            .with(&format!("{role}_Y_PAD[LOGICAL]"), padded(rows))
            .with(&format!("{role}_X_PAD[LOGICAL]"), padded(cols))
            .with(&format!("{role}_LAYOUT"), "TILE")
            .with(&format!("{role}_DATATYPE"), "BFLOAT16")
            .with(&format!("{role}_MEMORY"), format!("DEV_1_{memory}"))
    }

    pub fn placed(self, role: &str, memory: &str) -> Self {
        self.with(&format!("{role}_MEMORY"), format!("DEV_1_{memory}"))
    }

    /// Replaces some text of the attributes.
    #[track_caller]
    pub fn edit(self, old: &str, new: &str) -> Self {
        assert!(self.get("ATTRIBUTES").contains(old), "{old}");
        let attributes = self.get("ATTRIBUTES").replacen(old, new, 1);
        self.with("ATTRIBUTES", attributes)
    }
}

pub const AUTO: &str = "std::nullopt";

/// Returns a poor 2D config, whose K block and subblock are single tiles.
pub fn mcast2d([x, y]: [usize; 2], [per_core_m, per_core_n]: [usize; 2]) -> String {
    format!(
        "MatmulMultiCoreReuseMultiCastProgramConfig(compute_with_storage_grid_size=(x={x};y={y});\
         in0_block_w=1;out_subblock_h=1;out_subblock_w=1;per_core_M={per_core_m};\
         per_core_N={per_core_n};transpose_mcast=0;fused_activation=std::nullopt;fuse_batch=1)"
    )
}

/// Returns the header and the lines, with every column that any line has.
pub fn grid(lines: &[Line]) -> Vec<Vec<String>> {
    let all = lines.iter().flat_map(|line| &line.0);
    let header = all.fold(Line::default(), |header, (name, _)| header.with(name, name));
    let cells = |line: &Line| header.0.iter().map(|(name, _)| line.get(name).into()).collect();
    [&header].into_iter().chain(lines).map(cells).collect()
}

pub fn csv(lines: &[Line]) -> String {
    grid(lines).iter().map(|cells| cells.join(",") + "\n").collect()
}
