//! The lines and cells of a profile, as the profiler or a spreadsheet saves them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;

use super::{ATTRIBUTES, CORES, DURATION, FIDELITY, OP_CODE};
use crate::text;

/// The header must begin within this many bytes.
const HEAD_BYTES: u64 = 1 << 16;
const SIZE_SUFFIX: &str = "_PAD[LOGICAL]";

/// A sheet holds one line at a time.
pub(super) struct Sheet {
    reader: csv::Reader<SheetText>,
    delimiter: u8,
    columns: HashMap<String, usize>,
    /// Each role, such as `INPUT_0`, with the rest of its columns' names and their places.
    tensor_columns: Vec<(String, Vec<(String, usize)>)>,
    /// These columns say what an operation was asked to do.
    call_columns: Vec<usize>,
    line: ByteRecord,
}

/// The CSV reader asks for more text at the file's end only if the last line has no line break.
struct SheetText {
    text: Box<dyn Read>,
    has_ended: bool,
}

impl Read for SheetText {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.text.read(buffer).inspect(|&count| self.has_ended = count == 0)
    }
}

impl Sheet {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(text::open(path)?);
        let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let bytes: Box<dyn Read> =
            if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let (mut text, mut head) = (DecodeReaderBytes::new(bytes), Vec::new());
        text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let start = String::from_utf8_lossy(&head).to_uppercase();
        let header = start.split(['\n', '\r']).find(|line| line.contains(OP_CODE));
        let count = |mark: &u8| header.unwrap_or_default().matches(char::from(*mark)).count();
        let delimiter = b"\t;,".iter().copied().max_by_key(count).unwrap_or(b',');

        let text = SheetText { text: Box::new(Cursor::new(head).chain(text)), has_ended: false };
        let mut builder = csv::ReaderBuilder::new();
        let reader =
            builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text);
        let mut sheet = Self {
            reader,
            delimiter,
            columns: HashMap::new(),
            tensor_columns: Vec::new(),
            call_columns: Vec::new(),
            line: ByteRecord::new(),
        };
        sheet.read_header()?;
        sheet.require([OP_CODE, DURATION])?;
        Ok(sheet)
    }

    fn read_header(&mut self) -> Result<()> {
        let is_header = |line: &ByteRecord| line.iter().any(|cell| column_name(cell) == OP_CODE);
        while self.reader.position().byte() < HEAD_BYTES && self.advance()? {
            if !is_header(&self.line) {
                continue;
            }
            for (place, name) in self.line.iter().map(column_name).enumerate() {
                let is_tensor = ["INPUT_", "OUTPUT_"].iter().any(|side| name.starts_with(side));
                if is_tensor || [OP_CODE, ATTRIBUTES, CORES, FIDELITY].contains(&name.as_str()) {
                    self.call_columns.push(place);
                }
                if let Some((end, _)) = name.match_indices('_').nth(1).filter(|_| is_tensor) {
                    let (role, key) = (&name[..end], &name[end + 1..]);
                    match self.tensor_columns.iter_mut().find(|(own, _)| own == role) {
                        Some((_, keys)) => keys.push((key.into(), place)),
                        None => self.tensor_columns.push((role.into(), vec![(key.into(), place)])),
                    }
                }
                let is_new = self.columns.insert(name.clone(), place).is_none();
                ensure!(is_new || name.is_empty(), "it has two columns named `{name}`");
            }
            break;
        }
        Ok(())
    }

    pub fn require(&self, columns: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let missing = columns.into_iter().filter(|column| !self.has(column.as_ref()));
        let missing: Vec<String> = missing.map(|name| format!("`{}`", name.as_ref())).collect();
        ensure!(
            missing.is_empty(),
            "it has no column {}; give the ops_perf_results CSV that `python -m tracy -r` writes",
            missing.join(" or ")
        );
        Ok(())
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    /// Moves to the next line, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        Ok(self.reader.read_byte_record(&mut self.line)?)
    }

    pub fn line_number(&self) -> u64 {
        // After CRLF the reader's count of lines lags by one.
        self.line.position().map_or(0, |start| start.line().max(start.record() + 1))
    }

    fn width(&self) -> usize {
        self.columns.values().max().map_or(0, |last| last + 1)
    }

    /// Says whether the file ends inside this line: before its last cell, or perhaps within its time.
    pub fn is_cut(&self) -> bool {
        let cells = self.line.len();
        self.reader.get_ref().has_ended
            && (cells < self.width() || cells == self.columns[DURATION] + 1)
    }

    /// Refuses a line whose cells cannot be matched with the columns.
    pub fn check_width(&self) -> Result<()> {
        let is_aligned =
            self.line.iter().skip(self.width()).all(|cell| cell.trim_ascii().is_empty());
        ensure!(is_aligned, "it has more cells than the header; quote any that holds a separator");
        ensure!(self.line.len() > self.columns[DURATION], "it ends before `{DURATION}`");
        Ok(())
    }

    /// Lines that list the same call have the same hash.
    pub fn call_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.call_columns.iter().for_each(|&place| self.line.get(place).hash(&mut hasher));
        hasher.finish()
    }

    /// Returns the cell, unless it is empty or its column is missing.
    pub fn text(&self, column: &str) -> Option<Cow<'_, str>> {
        self.text_at(*self.columns.get(column)?)
    }

    /// The same for a tensor's column, such as `MEMORY`. Most cells that are read are these.
    pub fn of_tensor(&self, role: &str, key: &str) -> Option<Cow<'_, str>> {
        let (_, keys) = self.tensor_columns.iter().find(|(own, _)| own == role)?;
        self.text_at(keys.iter().find(|(own, _)| own == key)?.1)
    }

    fn text_at(&self, place: usize) -> Option<Cow<'_, str>> {
        let cell = self.line.get(place)?.trim_ascii();
        let blanks: [&[u8]; 5] = [b"", b"-", b"nan", b"n/a", b"null"];
        let is_blank = blanks.iter().any(|blank| cell.eq_ignore_ascii_case(blank));
        (!is_blank).then(|| String::from_utf8_lossy(cell))
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        let parse = |cell: Cow<str>| {
            let number = parse_number(&cell, self.delimiter);
            number.with_context(|| format!("`{column}` is {cell:?}, not a number from 0 up"))
        };
        self.text(column).map(parse).transpose()
    }

    pub fn count(&self, column: &str) -> Result<Option<usize>> {
        Ok(self.number(column)?.map(|count| count as usize))
    }
}

/// Older profiles name a size's column without its suffix.
fn column_name(cell: &[u8]) -> String {
    let name = String::from_utf8_lossy(cell).trim().to_uppercase().replace("[NS]", "[ns]");
    let is_size = ["_W", "_Z", "_Y", "_X"].iter().any(|axis| name.ends_with(axis));
    if is_size { name + SIZE_SUFFIX } else { name }
}

/// The profiler writes whole numbers, so a mark before each three digits groups thousands. Only a
/// file that is not separated by commas can use the point for that, and the comma for decimals.
pub(super) fn parse_number(cell: &str, delimiter: u8) -> Option<f64> {
    if let Ok(whole) = cell.parse::<u32>() {
        return Some(whole.into());
    }
    let is_grouped_by = |mark: &char| {
        let whole = cell.split(if *mark == ',' { '.' } else { ',' }).next().unwrap_or(cell);
        let mut groups = whole.split(*mark).map(str::len);
        whole.contains(*mark) && groups.next() <= Some(3) && groups.all(|digits| digits == 3)
    };
    let marks = [',', ' ', '\'', '\u{a0}', '\u{202f}', '.'].into_iter();
    let mark = marks.filter(|&mark| mark != '.' || delimiter != b',').find(is_grouped_by);
    let plain = cell.replace(|c| Some(c) == mark, "").replace(',', ".");
    plain.parse().ok().filter(|number| (0.0..1e18).contains(number))
}
