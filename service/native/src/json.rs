//! The declared fields of JSON records that are plainly right.
//!
//! It never rejects. A record with anything unusual is left to the Python decoder, which is the reference.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, StringViewBuilder};
use jiter::{Jiter, NumberInt, Peek};

use crate::values::Values;

// Both are well within the limits of the Python decoder.
const MOST_BYTES: usize = 8 << 20;
const MOST_DEPTH: usize = 100;
/// A schema registry's zero byte and id.
const FRAME_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub enum Kind {
    Int,
    Float,
    Bool,
    Text,
    /// A number or a boolean as it was written, or a string without escapes.
    Token,
}

enum Target {
    Field(usize),
    Object(Vec<Member>),
}

struct Member {
    name: String,
    /// Among all members, at any depth.
    number: usize,
    target: Target,
}

impl Member {
    /// Names are short, and `==` would call the C library.
    fn is_named(&self, name: &str) -> bool {
        self.name.len() == name.len() && self.name.bytes().eq(name.bytes())
    }
}

/// The paths as a tree.
#[derive(Default)]
pub struct Fields {
    root: Vec<Member>,
    kinds: Vec<Kind>,
    members: usize,
}

impl Fields {
    /// None if the path is empty or too long, or if it and an earlier one lie within each other.
    pub fn add(&mut self, path: &[String], kind: Kind) -> Option<()> {
        let (last, above) = path.split_last().filter(|_| path.len() < MOST_DEPTH)?;
        let mut members = &mut self.root;
        for name in above {
            let at = members.iter().position(|it| it.name == *name).unwrap_or_else(|| {
                members.push(Member {
                    name: name.clone(),
                    number: self.members,
                    target: Target::Object(vec![]),
                });
                self.members += 1;
                members.len() - 1
            });
            let Target::Object(inner) = &mut members[at].target else { return None };
            members = inner;
        }
        if members.iter().any(|it| it.name == *last) {
            return None;
        }
        members.push(Member {
            name: last.clone(),
            number: self.members,
            target: Target::Field(self.kinds.len()),
        });
        self.members += 1;
        self.kinds.push(kind);
        Some(())
    }

    /// A column for each field, and the rows that are left. Those are null in every column.
    pub fn parse(&self, values: &Values) -> (Vec<ArrayRef>, Vec<usize>) {
        let mut builders: Vec<_> = self.kinds.iter().map(|&kind| Builder::new(kind, values.len())).collect();
        let mut record = Record {
            kinds: &self.kinds,
            seen: vec![false; self.members],
            cells: vec![Cell::Null; self.kinds.len()],
            texts: String::new(),
            layout: Layout::default(),
        };
        let mut left = Vec::new();
        for (row, value) in values.iter().enumerate() {
            if value.and_then(|value| record.read(&self.root, value)).is_none() {
                record.cells.fill(Cell::Null);
                left.push(row);
            }
            for (builder, cell) in builders.iter_mut().zip(&mut record.cells) {
                builder.push(std::mem::replace(cell, Cell::Null), &record.texts);
            }
        }
        (builders.iter_mut().map(Builder::finish).collect(), left)
    }
}

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Int(i64),
    Float(f64),
    Bool(bool),
    /// Where it lies in `Record::texts`.
    Text(usize, usize),
}

/// What becomes of a value: it is a field's, or it is skipped at this depth.
#[derive(Clone, Copy)]
enum Place {
    Field(usize),
    Skipped(usize),
}

/// A record that has been read, and where its values lie. A producer writes the same bytes between the
/// values of each record, and it is far quicker to compare those than to parse them.
#[derive(Default)]
struct Layout<'a> {
    record: Option<&'a [u8]>,
    places: Vec<(Range<usize>, Place)>,
}

/// What has been found in one record. It goes into the columns only once the whole record is read.
struct Record<'a> {
    kinds: &'a [Kind],
    seen: Vec<bool>,
    cells: Vec<Cell>,
    texts: String,
    layout: Layout<'a>,
}

impl<'a> Record<'a> {
    fn read(&mut self, root: &[Member], value: &'a [u8]) -> Option<()> {
        let value = if value.first() == Some(&0) { value.get(FRAME_BYTES..)? } else { value };
        // The parser does not check the text that it skips.
        if value.len() > MOST_BYTES || !(value.is_ascii() || str::from_utf8(value).is_ok()) {
            return None;
        }
        self.texts.clear();
        self.read_by_layout(value).or_else(|| self.read_whole(root, value))
    }

    /// None unless only its values differ from the layout's record.
    fn read_by_layout(&mut self, mut rest: &[u8]) -> Option<()> {
        let (known, mut after) = (self.layout.record?, 0);
        for at in 0..self.layout.places.len() {
            let (span, place) = self.layout.places[at].clone();
            rest = rest.strip_prefix(&known[after..span.start])?;
            let mut json = Jiter::new(rest);
            let peek = json.peek().ok()?;
            self.value(&mut json, peek, place)?;
            (rest, after) = (&rest[json.current_index()..], span.end);
        }
        (*rest == known[after..]).then_some(())
    }

    fn read_whole(&mut self, root: &[Member], value: &'a [u8]) -> Option<()> {
        self.seen.fill(false);
        self.cells.fill(Cell::Null);
        self.layout.record = None;
        self.layout.places.clear();
        let mut json = Jiter::new(value);
        (json.peek().ok()? == Peek::Object).then_some(())?;
        self.object(&mut json, root, 1)?;
        json.finish().ok()?;
        self.layout.record = Some(value);
        Some(())
    }

    fn object(&mut self, json: &mut Jiter, members: &[Member], depth: usize) -> Option<()> {
        let mut name = json.known_object().ok()?;
        while let Some(member) = name.map(|name| members.iter().find(|it| it.is_named(name))) {
            let peek = json.peek().ok()?;
            match member {
                None => self.place(json, peek, Place::Skipped(depth))?,
                Some(member) if std::mem::replace(&mut self.seen[member.number], true) => return None,
                Some(Member { target: Target::Field(field), .. }) => {
                    self.place(json, peek, Place::Field(*field))?;
                }
                Some(_) if peek == Peek::Null => json.known_null().ok()?,
                Some(Member { target: Target::Object(inner), .. }) if peek == Peek::Object => {
                    self.object(json, inner, depth + 1)?;
                }
                Some(_) => return None,
            }
            name = json.next_key().ok()?;
        }
        Some(())
    }

    /// Read a value, and add it to the layout.
    fn place(&mut self, json: &mut Jiter, peek: Peek, place: Place) -> Option<()> {
        let start = json.current_index();
        self.value(json, peek, place)?;
        self.layout.places.push((start..json.current_index(), place));
        Some(())
    }

    #[inline(always)]
    fn value(&mut self, json: &mut Jiter, peek: Peek, place: Place) -> Option<()> {
        match place {
            Place::Field(field) => self.cells[field] = self.cell(json, peek, self.kinds[field])?,
            Place::Skipped(_) if peek == Peek::String => json.known_bytes().ok().map(drop)?,
            Place::Skipped(depth) => skip(json, peek, depth)?,
        }
        Some(())
    }

    fn cell(&mut self, json: &mut Jiter, peek: Peek, kind: Kind) -> Option<Cell> {
        match (kind, peek) {
            (_, Peek::Null) => json.known_null().ok().map(|()| Cell::Null),
            (Kind::Text, Peek::String) => Some(self.text(json.known_str().ok()?)),
            (Kind::Bool, Peek::True | Peek::False) => Some(Cell::Bool(json.known_bool(peek).ok()?)),
            (Kind::Text | Kind::Bool, _) | (_, Peek::Array | Peek::Object) => None,
            (Kind::Int, _) => match json.known_int(peek) {
                Ok(NumberInt::Int(value)) => Some(Cell::Int(value)),
                // The parser refuses 19 digits, and stays where it was.
                Err(_) => written(json, peek)?.parse().ok().map(Cell::Int),
            },
            (Kind::Float, _) => {
                written(json, peek)?.parse().ok().filter(|it: &f64| it.is_finite()).map(Cell::Float)
            }
            (Kind::Token, _) => {
                let token = written(json, peek)?;
                (!token.contains('\\')).then(|| self.text(token.trim_matches('"')))
            }
        }
    }

    fn text(&mut self, text: &str) -> Cell {
        self.texts.push_str(text);
        Cell::Text(self.texts.len() - text.len(), self.texts.len())
    }
}

/// A single value as it stands in the record.
fn written<'j>(json: &mut Jiter<'j>, peek: Peek) -> Option<&'j str> {
    let start = json.current_index();
    json.known_skip(peek).ok()?;
    // SAFETY: the whole record is UTF-8, and a JSON value begins and ends with ASCII.
    Some(unsafe { str::from_utf8_unchecked(json.slice_to_current(start)) })
}

/// The parser's own way to skip allows more depth than the Python decoder does.
fn skip(json: &mut Jiter, peek: Peek, depth: usize) -> Option<()> {
    match peek {
        Peek::Array | Peek::Object if depth >= MOST_DEPTH => return None,
        Peek::Array => {
            let mut item = json.known_array().ok()?;
            while let Some(peek) = item {
                skip(json, peek, depth + 1)?;
                item = json.array_step().ok()?;
            }
        }
        Peek::Object => {
            let mut more = json.known_object().ok()?.is_some();
            while more {
                let peek = json.peek().ok()?;
                skip(json, peek, depth + 1)?;
                more = json.next_key().ok()?.is_some();
            }
        }
        _ => json.known_skip(peek).ok()?,
    }
    Some(())
}

enum Builder {
    Int(Int64Builder),
    Float(Float64Builder),
    Bool(BooleanBuilder),
    Text(StringViewBuilder),
}

impl Builder {
    fn new(kind: Kind, rows: usize) -> Self {
        match kind {
            Kind::Int => Self::Int(Int64Builder::with_capacity(rows)),
            Kind::Float => Self::Float(Float64Builder::with_capacity(rows)),
            Kind::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            Kind::Text | Kind::Token => Self::Text(StringViewBuilder::with_capacity(rows)),
        }
    }

    fn push(&mut self, cell: Cell, texts: &str) {
        match (self, cell) {
            (Self::Int(builder), Cell::Int(value)) => builder.append_value(value),
            (Self::Float(builder), Cell::Float(value)) => builder.append_value(value),
            (Self::Bool(builder), Cell::Bool(value)) => builder.append_value(value),
            (Self::Text(builder), Cell::Text(start, end)) => builder.append_value(&texts[start..end]),
            (Self::Int(builder), _) => builder.append_null(),
            (Self::Float(builder), _) => builder.append_null(),
            (Self::Bool(builder), _) => builder.append_null(),
            (Self::Text(builder), _) => builder.append_null(),
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Int(builder) => Arc::new(builder.finish()),
            Self::Float(builder) => Arc::new(builder.finish()),
            Self::Bool(builder) => Arc::new(builder.finish()),
            Self::Text(builder) => Arc::new(builder.finish()),
        }
    }
}
