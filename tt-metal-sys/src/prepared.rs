//! Running a [`Call`] through `ttm_call`.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use crate::object::c_text;
use crate::{Argument, Call, Object, Result, Runtime, ffi};

/// A call whose configs are already made, which keeps that cost out of timed runs.
#[derive(Debug)]
pub struct PreparedCall {
    runtime: Runtime,
    name: CString,
    values: Vec<ffi::ttm_value>,
    /// The place of each input among `values`, and among the inputs.
    inputs: Vec<[usize; 2]>,
    /// `values` points into these two.
    texts: Vec<CString>,
    objects: Vec<Object>,
}

impl PreparedCall {
    pub fn new(runtime: &Runtime, call: &Call) -> Result<Self> {
        let (runtime, name) = (runtime.clone(), c_text(&call.name)?);
        let (values, inputs, texts, objects) = Default::default();
        let mut prepared = Self { runtime, name, values, inputs, texts, objects };
        for argument in &call.arguments {
            prepared.push(null(), argument)?;
        }
        for (keyword, argument) in &call.keywords {
            let keyword = prepared.keep_text(keyword)?;
            prepared.push(keyword, argument)?;
        }
        Ok(prepared)
    }

    fn keep_text(&mut self, text: &str) -> Result<*const c_char> {
        self.texts.push(c_text(text)?);
        Ok(self.texts[self.texts.len() - 1].as_ptr())
    }

    fn push(&mut self, keyword: *const c_char, argument: &Argument) -> Result<()> {
        let mut value = ffi::ttm_value { keyword, kind: ffi::TTM_NONE, ..Default::default() };
        let mut made = None;
        match argument {
            Argument::None => {}
            &Argument::Bool(flag) => (value.kind, value.integer) = (ffi::TTM_BOOL, flag.into()),
            &Argument::Integer(whole) => (value.kind, value.integer) = (ffi::TTM_INTEGER, whole),
            &Argument::Real(real) => (value.kind, value.real) = (ffi::TTM_REAL, real),
            Argument::Text(text) => {
                (value.kind, value.string) = (ffi::TTM_TEXT, self.keep_text(text)?)
            }
            Argument::List(items) => {
                (value.kind, value.integer) = (ffi::TTM_LIST, items.len() as i64);
                self.values.push(value);
                return items.iter().try_for_each(|item| self.push(null(), item));
            }
            Argument::Member(name) => made = Some(Object::find(&self.runtime, None, name)?),
            Argument::Call(call) => made = Some(self.runtime.call(call, &[])?),
            &Argument::Input(place) => self.inputs.push([self.values.len(), place]),
        }
        if let Some(object) = made {
            (value.kind, value.object) = (ffi::TTM_OBJECT, object.raw());
            self.objects.push(object);
        }
        self.values.push(value);
        Ok(())
    }

    /// An input that is absent is passed as `None`.
    pub fn run(&self, inputs: &[Option<&Object>]) -> Result<Object> {
        self.run_in(None, inputs)
    }

    fn run_in(&self, owner: Option<&Object>, inputs: &[Option<&Object>]) -> Result<Object> {
        let mut values = self.values.clone();
        for &[at, place] in &self.inputs {
            if let Some(Some(input)) = inputs.get(place) {
                (values[at].kind, values[at].object) = (ffi::TTM_OBJECT, input.raw());
            }
        }
        let owner = owner.map_or(null_mut(), Object::raw);
        // SAFETY: the owner is live or null, and `self` and `inputs` hold all that `values` points to.
        Object::new(&self.runtime, |result| unsafe {
            ffi::ttm_call(owner, self.name.as_ptr(), values.as_ptr(), values.len(), result)
        })
    }
}

impl Runtime {
    /// Runs a function or constructor of ttnn once.
    pub fn call(&self, call: &Call, inputs: &[&Object]) -> Result<Object> {
        PreparedCall::new(self, call)?.run(&Vec::from_iter(inputs.iter().copied().map(Some)))
    }
}

impl Object {
    /// Runs one of the object's methods.
    pub fn call(&self, method: &Call, inputs: &[&Object]) -> Result<Object> {
        let inputs = Vec::from_iter(inputs.iter().copied().map(Some));
        PreparedCall::new(self.runtime(), method)?.run_in(Some(self), &inputs)
    }
}
