//! What ttnn has or makes, and how to read it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::rc::Rc;

use crate::error::{check, copy_text};
use crate::{Error, Result, Runtime, ffi};

/// A device, a tensor, a config or anything else of ttnn's. It is freed with its last clone.
#[derive(Debug, Clone)]
pub struct Object(Rc<Handle>);

#[derive(Debug)]
struct Handle {
    raw: *mut ffi::ttm_object,
    runtime: Runtime,
}

pub(crate) fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::misuse(format!("{text:?} holds a zero byte")))
}

impl Object {
    /// The object that `create` stores.
    pub(crate) fn new(
        runtime: &Runtime,
        create: impl FnOnce(*mut *mut ffi::ttm_object) -> ffi::ttm_status,
    ) -> Result<Self> {
        let mut raw = null_mut();
        check(create(&mut raw))?;
        Ok(Self(Rc::new(Handle { raw, runtime: runtime.clone() })))
    }

    /// Looks `name` up in `owner`, or else in ttnn.
    pub(crate) fn find(runtime: &Runtime, owner: Option<&Self>, name: &str) -> Result<Self> {
        let (owner, name) = (owner.map_or(null_mut(), Self::raw), c_text(name)?);
        // SAFETY: the owner is live or null, and the name outlives the call.
        Self::new(runtime, |result| unsafe { ffi::ttm_get(owner, name.as_ptr(), result) })
    }

    pub(crate) fn raw(&self) -> *mut ffi::ttm_object {
        self.0.raw
    }

    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// One of its properties.
    pub fn get(&self, name: &str) -> Result<Self> {
        Self::find(self.runtime(), Some(self), name)
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let mut length = 0;
        // SAFETY: the object is live, and `length` is valid for the call.
        check(unsafe { ffi::ttm_length(self.raw(), &mut length) })?;
        // SAFETY: the object is live, and `result` is valid for the call.
        let item = |index, result| unsafe { ffi::ttm_item(self.raw(), index, result) };
        (0..length).map(|index| Self::new(self.runtime(), |result| item(index, result))).collect()
    }

    pub fn number(&self) -> Result<u64> {
        let mut number = 0;
        // SAFETY: the object is live, and `number` is valid for the call.
        check(unsafe { ffi::ttm_number(self.raw(), &mut number) })?;
        Ok(number)
    }

    /// The object as ttnn prints it.
    pub fn describe(&self) -> Result<String> {
        let mut text = [0; 4096];
        // SAFETY: the object is live, and `text` has the room that is passed.
        check(unsafe { ffi::ttm_describe(self.raw(), text.as_mut_ptr(), text.len()) })?;
        // SAFETY: the API ends the text with a zero.
        Ok(unsafe { copy_text(text.as_ptr()) })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { ffi::ttm_free(self.raw) }
    }
}
