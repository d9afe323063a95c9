//! What a pickle may build: plain containers and descriptions of tensors. Nothing is executed.
//!
//! Objects refer to each other by index, so that shared, cyclic and deeply nested ones cost
//! neither copies nor stack.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;

use crate::tensor::files::element;
use crate::tensor::files::stored::MAX_RANK;

/// The most objects in a pickle, and the most steps through them. A tensor takes about 20.
pub const MAX_OBJECTS: usize = 1 << 22;
const MAX_TENSORS: usize = 200_000;
const MAX_NESTING: usize = 32;
const MAX_NAME_BYTES: usize = 1024;

pub type Id = usize;

/// An element type, or the name of one that cannot be read.
type Element = Result<Dtype, &'static str>;

pub enum Pickled {
    /// `None`, a float, bytes: anything that no tensor depends on.
    Other,
    Int(i64),
    Text(String),
    /// A tuple or a list.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global(Global),
    Storage {
        key: Id,
        element: Element,
    },
    Tensor(Box<ViewOfStorage>),
}

#[derive(Clone)]
pub struct ViewOfStorage {
    pub storage: Id,
    pub element: Element,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

/// The Python names that a file of tensors needs.
#[derive(Clone, Copy)]
pub enum Global {
    OrderedDict,
    RebuildTensor,
    /// Takes the dtype as an argument, for types that have no storage class.
    RebuildTypedTensor,
    /// Wraps its first argument: a parameter, or a `torch.Size`.
    Wrapper,
    /// Calls its first argument on its third: a tensor with attributes of its own.
    RebuildFromType,
    /// A dtype or a storage class.
    Dtype(Element),
    /// A class or a device, which is named but has no effect on the values.
    Label,
}

/// Each dtype's name, its storage class and its element type.
const DTYPES: [(&str, &str, Option<Dtype>); 17] = [
    ("float32", "FloatStorage", Some(Dtype::F32)),
    ("float64", "DoubleStorage", Some(Dtype::F64)),
    ("float16", "HalfStorage", Some(Dtype::F16)),
    ("bfloat16", "BFloat16Storage", Some(Dtype::BF16)),
    ("bool", "BoolStorage", Some(Dtype::BOOL)),
    ("uint8", "ByteStorage", Some(Dtype::U8)),
    ("int8", "CharStorage", Some(Dtype::I8)),
    ("int16", "ShortStorage", Some(Dtype::I16)),
    ("int32", "IntStorage", Some(Dtype::I32)),
    ("int64", "LongStorage", Some(Dtype::I64)),
    ("uint16", "uint16", Some(Dtype::U16)),
    ("uint32", "uint32", Some(Dtype::U32)),
    ("uint64", "uint64", Some(Dtype::U64)),
    ("complex64", "ComplexFloatStorage", None),
    ("complex128", "ComplexDoubleStorage", None),
    ("float8_e4m3fn", "float8_e4m3fn", Some(Dtype::F8_E4M3)),
    ("float8_e5m2", "float8_e5m2", Some(Dtype::F8_E5M2)),
];

impl Global {
    pub fn named(module: &str, name: &str) -> Result<Self> {
        let dtype = DTYPES.iter().find(|&&(dtype, storage, _)| name == dtype || name == storage);
        Ok(match (module, name, dtype) {
            ("collections", "OrderedDict", _) => Self::OrderedDict,
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2", _) => Self::RebuildTensor,
            ("torch._utils", "_rebuild_tensor_v3", _) => Self::RebuildTypedTensor,
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state", _)
            | ("torch._utils", "_rebuild_device_tensor_from_cpu_tensor", _)
            | ("torch", "Size", _) => Self::Wrapper,
            ("torch._tensor", "_rebuild_from_type_v2", _) => Self::RebuildFromType,
            ("torch", "Tensor" | "device", _) | ("torch.nn.parameter", "Parameter", _) => {
                Self::Label
            }
            ("torch" | "torch.storage", "UntypedStorage", _) => Self::Dtype(Ok(Dtype::U8)),
            ("torch" | "torch.cuda", _, Some(&(name, _, element))) => {
                Self::Dtype(element.ok_or(name))
            }
            _ => {
                let asked: String = format!("{module}.{name}").chars().take(200).collect();
                bail!(
                    "refused: its pickle asks for {}, and only plain tensors are read; \
                     save a tensor or a state_dict",
                    asked.escape_debug()
                )
            }
        })
    }
}

#[derive(Default)]
pub struct Objects(Vec<Pickled>);

impl std::ops::Index<Id> for Objects {
    type Output = Pickled;

    fn index(&self, id: Id) -> &Pickled {
        &self.0[id]
    }
}

const DAMAGED: &str = "its pickle is damaged: an object is not of the type that its place needs";

impl Objects {
    pub fn add(&mut self, object: Pickled) -> Id {
        self.0.push(object);
        self.0.len() - 1
    }

    /// Appends to a list, or adds keys and values to a dict.
    pub fn extend(&mut self, container: Id, added: Vec<Id>) -> Result<()> {
        match &mut self.0[container] {
            Pickled::Sequence(items) | Pickled::Dict(items) => items.extend(added),
            _ => bail!(DAMAGED),
        }
        Ok(())
    }

    pub fn items(&self, id: Id) -> Result<&[Id]> {
        if let Pickled::Sequence(items) = &self[id] { Ok(items) } else { bail!(DAMAGED) }
    }

    pub fn text(&self, id: Id) -> Result<&str> {
        if let Pickled::Text(text) = &self[id] { Ok(text) } else { bail!(DAMAGED) }
    }

    fn size(&self, id: Id) -> Result<usize> {
        let Pickled::Int(value) = self[id] else { bail!(DAMAGED) };
        usize::try_from(value).ok().context("a tensor has a negative size, stride or offset")
    }

    fn sizes(&self, id: Id) -> Result<Vec<usize>> {
        let items = self.items(id)?;
        ensure!(items.len() <= MAX_RANK, "a tensor is over the limit of {MAX_RANK} dimensions");
        items.iter().map(|&item| self.size(item)).collect()
    }

    fn dtype(&self, id: Id) -> Result<Element> {
        if let Pickled::Global(Global::Dtype(dtype)) = self[id] {
            Ok(dtype)
        } else {
            bail!(DAMAGED)
        }
    }

    /// The storage that a persistent id names: ("storage", class, key, device, length).
    pub fn storage(&mut self, persistent_id: Id) -> Result<Id> {
        let &[_, class, key, ref rest @ ..] = self.items(persistent_id)? else { bail!(DAMAGED) };
        ensure!(
            rest.get(2).is_none_or(|&view| matches!(self[view], Pickled::Other)),
            "it holds storage views from before PyTorch 0.4; load it and save it again"
        );
        Ok(self.add(Pickled::Storage { key, element: self.dtype(class)? }))
    }

    /// What calling `function` would have returned.
    pub fn call(&mut self, mut function: Id, mut arguments: Id) -> Result<Id> {
        if let (Pickled::Global(Global::RebuildFromType), &[inner, _, inner_arguments, ..]) =
            (&self[function], self.items(arguments)?)
        {
            (function, arguments) = (inner, inner_arguments);
        }
        let Pickled::Global(function) = self[function] else { bail!(DAMAGED) };
        let object = match (function, self.items(arguments)?) {
            (Global::Wrapper, &[wrapped, ..]) => return Ok(wrapped),
            (Global::Label, _) => Pickled::Other,
            (Global::OrderedDict, []) => Pickled::Dict(Vec::new()),
            (Global::RebuildTensor, arguments) => self.tensor(arguments, None, arguments.get(6))?,
            (Global::RebuildTypedTensor, arguments @ &[_, _, _, _, _, _, dtype, ..]) => {
                self.tensor(arguments, Some(self.dtype(dtype)?), arguments.get(7))?
            }
            _ => bail!(DAMAGED),
        };
        Ok(self.add(object))
    }

    fn tensor(
        &self,
        arguments: &[Id],
        dtype: Option<Element>,
        flags: Option<&Id>,
    ) -> Result<Pickled> {
        let &[storage, offset, shape, strides, ..] = arguments else { bail!(DAMAGED) };
        let Pickled::Storage { element, .. } = self[storage] else { bail!(DAMAGED) };
        ensure!(
            !flags.is_some_and(|&id| matches!(&self[id], Pickled::Dict(set) if !set.is_empty())),
            "it holds a lazily negated or conjugated view; save tensor.clone() instead"
        );
        let (offset, shape, strides) =
            (self.size(offset)?, self.sizes(shape)?, self.sizes(strides)?);
        ensure!(shape.len() == strides.len(), "a tensor's shape and strides differ in length");
        let element = dtype.unwrap_or(element);
        Ok(Pickled::Tensor(Box::new(ViewOfStorage { storage, element, offset, shape, strides })))
    }

    /// The bytes in one element of each storage, by key.
    pub fn storage_element_sizes(&self) -> HashMap<&str, usize> {
        let size_of = |object: &Pickled| match *object {
            Pickled::Storage { key, element } => {
                Some((self.text(key).ok()?, element::bytes(element.ok()?)))
            }
            _ => None,
        };
        self.0.iter().filter_map(size_of).collect()
    }

    /// Every tensor under `root`, named by its keys joined with dots. A bare one is "tensor".
    pub fn named_tensors(&self, root: Id) -> Result<Vec<(String, &ViewOfStorage)>> {
        let mut walk = Walk { objects: self, path: String::new(), steps: 0, found: Vec::new() };
        walk.visit(root, 0)?;
        Ok(walk.found)
    }
}

struct Walk<'a> {
    objects: &'a Objects,
    /// The keys so far, each after a dot.
    path: String,
    steps: usize,
    found: Vec<(String, &'a ViewOfStorage)>,
}

impl Walk<'_> {
    fn visit(&mut self, id: Id, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_NESTING, "it is nested deeper than the limit of {MAX_NESTING}");
        match &self.objects[id] {
            Pickled::Tensor(view) => {
                let is_room = self.found.len() < MAX_TENSORS;
                ensure!(is_room, "it holds more than the limit of {MAX_TENSORS} tensors");
                self.found.push((self.path.get(1..).unwrap_or("tensor").to_owned(), view));
            }
            Pickled::Sequence(items) => {
                for (index, &item) in items.iter().enumerate() {
                    self.descend(&index.to_string(), item, depth)?;
                }
            }
            Pickled::Dict(items) => {
                for (index, &[key, value]) in items.as_chunks().0.iter().enumerate() {
                    match &self.objects[key] {
                        Pickled::Text(key) => self.descend(key, value, depth)?,
                        Pickled::Int(key) => self.descend(&key.to_string(), value, depth)?,
                        _ => self.descend(&index.to_string(), value, depth)?,
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn descend(&mut self, key: &str, id: Id, depth: usize) -> Result<()> {
        self.steps += 1;
        ensure!(self.steps <= MAX_OBJECTS, "it holds more than the limit of {MAX_OBJECTS} objects");
        let length = self.path.len();
        let fits = length + key.len() <= MAX_NAME_BYTES;
        ensure!(fits, "a name in it is longer than the limit of {MAX_NAME_BYTES} bytes");
        self.path.push('.');
        self.path.push_str(key);
        self.visit(id, depth + 1)?;
        self.path.truncate(length);
        Ok(())
    }
}
