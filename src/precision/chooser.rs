//! Turning a site's setting into a matmul with its program config.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Setting;
use crate::hardware::{Card, Grid, Matmul, MatmulConfig, Spec};
use crate::ops::matmul::fastest_config;

pub(crate) struct Chooser {
    pub grid: Grid,
    pub card: Card,
    /// A model repeats its shapes, and each search for a config takes a while.
    tuned: RefCell<HashMap<Matmul, MatmulConfig>>,
}

impl Chooser {
    pub fn new(grid: Grid, card: Card) -> Self {
        Self { grid, card, tuned: RefCell::default() }
    }

    /// The product of `a` and a weight of `n` columns.
    pub fn case(&self, a: &Spec, n: usize, bias: bool, setting: Setting) -> Matmul {
        let (m, k) = a.stacked();
        let plain = Matmul::new([m, k, n], setting.w_dtype, setting.compute);
        let case = Matmul { a_dtype: a.format, bias, device_grid: self.grid, ..plain };
        let config = match setting.config.filter(|&config| config != MatmulConfig::Auto) {
            Some(config) => config,
            None if setting.tuned => {
                let search = || fastest_config(&case, &self.card);
                *self.tuned.borrow_mut().entry(case).or_insert_with(search)
            }
            None => MatmulConfig::Auto,
        };
        Matmul { config, ..case }
    }
}
