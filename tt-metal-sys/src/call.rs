//! A call of ttnn as plain data, which can be run or printed as Python.

/// A function or constructor of ttnn, with its arguments.
///
/// ```
/// # use tt_metal_sys::{Argument, Call};
/// let call = Call::on("concat", 0).arg([Argument::Input(0), Argument::Input(1)]).with("dim", -1);
/// assert_eq!(call.python(&["k", "v"], None), "ttnn.concat([k, v], dim=-1)");
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// It is dotted, and leaves out `ttnn.`.
    pub name: String,
    pub arguments: Vec<Argument>,
    pub keywords: Vec<(&'static str, Argument)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Argument {
    None,
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<Argument>),
    /// A constant or an enum's member, such as `MathFidelity.LoFi`.
    Member(String),
    /// A config's constructor. It takes no inputs.
    Call(Call),
    /// The tensor or other object at this place among those that the call runs on.
    Input(usize),
}

impl Call {
    pub fn new(name: impl Into<String>) -> Self {
        Self::on(name, 0)
    }

    /// A call whose first positional arguments are its first `inputs`.
    pub fn on(name: impl Into<String>, inputs: usize) -> Self {
        let arguments = (0..inputs).map(Argument::Input).collect();
        Self { name: name.into(), arguments, keywords: Vec::new() }
    }

    /// Adds a positional argument.
    pub fn arg(mut self, value: impl Into<Argument>) -> Self {
        self.arguments.push(value.into());
        self
    }

    pub fn with(mut self, keyword: &'static str, value: impl Into<Argument>) -> Self {
        self.keywords.push((keyword, value.into()));
        self
    }

    /// Leaves the keyword out where there is no value.
    pub fn with_some(self, keyword: &'static str, value: Option<impl Into<Argument>>) -> Self {
        value.into_iter().fold(self, |call, value| call.with(keyword, value))
    }

    pub fn keyword(&self, keyword: &str) -> Option<&Argument> {
        self.keywords.iter().find(|(own, _)| *own == keyword).map(|(_, value)| value)
    }

    /// Python source, with `inputs` as the names of the inputs. Given the `indent` of the line that
    /// it starts on, a call with more than two keywords puts each argument on a line of its own.
    pub fn python(&self, inputs: &[&str], indent: Option<&str>) -> String {
        let indent = indent.filter(|_| self.keywords.len() > 2);
        let inner = indent.map(|indent| format!("{indent}    "));
        let source = |value: &Argument| value.python(inputs, inner.as_deref());
        let keywords =
            self.keywords.iter().map(|(name, value)| format!("{name}={}", source(value)));
        let all: Vec<String> = self.arguments.iter().map(source).chain(keywords).collect();
        let body = match indent {
            Some(indent) => {
                let lines: String = all.iter().map(|one| format!("{indent}    {one},\n")).collect();
                format!("\n{lines}{indent}")
            }
            None => all.join(", "),
        };
        format!("ttnn.{}({body})", self.name)
    }
}

impl Argument {
    pub fn member(name: impl Into<String>) -> Self {
        Self::Member(name.into())
    }

    /// As [`Call::python`]. An input without a name is `None`.
    pub fn python(&self, inputs: &[&str], indent: Option<&str>) -> String {
        match self {
            Self::None => "None".into(),
            Self::Bool(value) => if *value { "True" } else { "False" }.into(),
            Self::Integer(value) => value.to_string(),
            Self::Real(value) if value.is_finite() => format!("{value:?}"),
            Self::Real(value) => format!("float(\"{value}\")"),
            Self::Text(text) => {
                let escaped = |letter: char| match letter {
                    '"' | '\\' | '\n' => letter.escape_default().to_string(),
                    ' '..='~' => letter.into(),
                    _ if letter.is_alphanumeric() => letter.into(),
                    _ => format!("\\U{:08x}", u32::from(letter)),
                };
                format!("\"{}\"", text.chars().map(escaped).collect::<String>())
            }
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.python(inputs, indent)).collect();
                format!("[{}]", items.join(", "))
            }
            Self::Member(name) => format!("ttnn.{name}"),
            Self::Call(call) => call.python(inputs, indent),
            Self::Input(place) => inputs.get(*place).copied().unwrap_or("None").into(),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),+) => {
        $(impl From<$type> for Argument {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        })+
    };
}

conversions!(bool => Bool, i32 => Integer, u32 => Integer, i64 => Integer);
conversions!(f32 => Real, f64 => Real, &str => Text, Call => Call);

/// A size beyond 63 bits stays too large for ttnn.
impl From<usize> for Argument {
    fn from(size: usize) -> Self {
        Self::Integer(size.try_into().unwrap_or(i64::MAX))
    }
}

impl<T: Into<Argument>> From<Option<T>> for Argument {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, T::into)
    }
}

impl<T: Into<Argument>> From<Vec<T>> for Argument {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

impl<T: Into<Argument>, const ITEMS: usize> From<[T; ITEMS]> for Argument {
    fn from(items: [T; ITEMS]) -> Self {
        Vec::from(items).into()
    }
}
