//! The pickle stack machine, protocols 2 to 5, building only what [`Objects`] allows.

use std::collections::HashMap;
use std::io::{Read, Take};

use anyhow::{Context, Result, bail, ensure};

use super::objects::{Global, Id, MAX_OBJECTS, Objects, Pickled};

const UNBALANCED: &str = "its pickle is damaged: an instruction lacks its operands";

/// Reads one pickle and no further. Returns its objects and the outermost one.
pub fn load(input: Take<impl Read>) -> Result<(Objects, Id)> {
    let mut machine = Machine {
        input,
        objects: Objects::default(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
    };
    // An instruction adds at most one object, so this bounds memory too.
    for _ in 0..MAX_OBJECTS {
        match machine.array()? {
            [b'.'] => return machine.pop().map(|root| (machine.objects, root)),
            [opcode] => machine.step(opcode)?,
        }
    }
    bail!("its pickle is longer than the limit of {MAX_OBJECTS} instructions")
}

struct Machine<R> {
    input: Take<R>,
    objects: Objects,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl<R: Read> Machine<R> {
    /// The comments give each opcode's name in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => drop(self.bytes(1)?),              // PROTO
            0x95 => drop(self.bytes(8)?),              // FRAME
            b'(' => self.marks.push(self.stack.len()), // MARK
            b'0' | b'b' => _ = self.pop()?,            // POP; BUILD, whose state is not needed
            b'1' => drop(self.pop_to_mark()?),         // POP_MARK
            b'q' => self.unsigned::<1>().and_then(|slot| self.remember(slot))?, // BINPUT
            b'r' => self.unsigned::<4>().and_then(|slot| self.remember(slot))?, // LONG_BINPUT
            0x94 => self.remember(self.memo.len() as u64)?, // MEMOIZE
            b'h' => self.unsigned::<1>().and_then(|slot| self.recall(slot))?, // BINGET
            b'j' => self.unsigned::<4>().and_then(|slot| self.recall(slot))?, // LONG_BINGET
            b'a' => self.pop_last(1).and_then(|items| self.fill(items))?, // APPEND
            b's' => self.pop_last(2).and_then(|items| self.fill(items))?, // SETITEM
            // APPENDS, SETITEMS, ADDITEMS
            b'e' | b'u' | 0x90 => self.pop_to_mark().and_then(|items| self.fill(items))?,
            // BINPERSID
            b'Q' => {
                let storage = self.pop().and_then(|id| self.objects.storage(id))?;
                self.stack.push(storage);
            }
            // REDUCE
            b'R' => {
                let (arguments, function) = (self.pop()?, self.pop()?);
                self.stack.push(self.objects.call(function, arguments)?);
            }
            _ => {
                let object = self.object(opcode)?;
                self.stack.push(self.objects.add(object));
            }
        }
        Ok(())
    }

    /// The opcodes that push a new object.
    fn object(&mut self, opcode: u8) -> Result<Pickled> {
        Ok(match opcode {
            b'N' => Pickled::Other,                                         // NONE
            0x88 | 0x89 => Pickled::Int((opcode == 0x88).into()),           // NEWTRUE, NEWFALSE
            b'K' => Pickled::Int(self.unsigned::<1>()? as i64),             // BININT1
            b'M' => Pickled::Int(self.unsigned::<2>()? as i64),             // BININT2
            b'J' => Pickled::Int(i32::from_le_bytes(self.array()?).into()), // BININT
            0x8a => integer(&self.counted::<1>()?),                         // LONG1
            b'G' => self.bytes(8).map(|_| Pickled::Other)?,                 // BINFLOAT
            b'C' => self.counted::<1>().map(|_| Pickled::Other)?,           // SHORT_BINBYTES
            b'B' => self.counted::<4>().map(|_| Pickled::Other)?,           // BINBYTES
            0x8c | b'U' => text(&self.counted::<1>()?), // SHORT_BINUNICODE, SHORT_BINSTRING
            b'X' | b'T' => text(&self.counted::<4>()?), // BINUNICODE, BINSTRING
            b')' | b']' | 0x8f => Pickled::Sequence(Vec::new()), // EMPTY_TUPLE, _LIST, _SET
            b'}' => Pickled::Dict(Vec::new()),          // EMPTY_DICT
            b't' => Pickled::Sequence(self.pop_to_mark()?), // TUPLE
            0x85..=0x87 => Pickled::Sequence(self.pop_last(usize::from(opcode - 0x84))?), // TUPLE1-3
            b'c' => Pickled::Global(Global::named(&self.line()?, &self.line()?)?),        // GLOBAL
            // STACK_GLOBAL
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                Pickled::Global(Global::named(
                    self.objects.text(module)?,
                    self.objects.text(name)?,
                )?)
            }
            _ => bail!("refused: its pickle uses instruction {opcode:#04x}, which no tensor needs"),
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).with_context(|| self.why_it_ended())?;
        Ok(bytes)
    }

    /// Grows with what is really there, whatever length was claimed.
    fn bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(length).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 == length, self.why_it_ended());
        Ok(bytes)
    }

    fn why_it_ended(&self) -> &'static str {
        match self.input.limit() {
            0 => "its pickle is larger than the limit of 100 MiB",
            _ => "its pickle is truncated or damaged",
        }
    }

    fn unsigned<const N: usize>(&mut self) -> Result<u64> {
        Ok(self.array::<N>()?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their `N`-byte length.
    fn counted<const N: usize>(&mut self) -> Result<Vec<u8>> {
        self.unsigned::<N>().and_then(|length| self.bytes(length))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        loop {
            match self.array()? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into_owned()),
                [byte] => line.push(byte),
            }
        }
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().context(UNBALANCED)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().context(UNBALANCED)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count).context(UNBALANCED)?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_last(count.context(UNBALANCED)?)
    }

    fn fill(&mut self, items: Vec<Id>) -> Result<()> {
        self.objects.extend(self.top()?, items)
    }

    fn remember(&mut self, slot: u64) -> Result<()> {
        self.memo.insert(slot, self.top()?);
        Ok(())
    }

    fn recall(&mut self, slot: u64) -> Result<()> {
        self.stack.push(*self.memo.get(&slot).context(UNBALANCED)?);
        Ok(())
    }
}

fn text(bytes: &[u8]) -> Pickled {
    Pickled::Text(String::from_utf8_lossy(bytes).into_owned())
}

/// A little-endian two's complement integer. No size is wider than 64 bits.
fn integer(bytes: &[u8]) -> Pickled {
    let is_negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut wide = [if is_negative { 0xff } else { 0 }; 8];
    let Some(low) = wide.get_mut(..bytes.len()) else { return Pickled::Other };
    low.copy_from_slice(bytes);
    Pickled::Int(i64::from_le_bytes(wide))
}
