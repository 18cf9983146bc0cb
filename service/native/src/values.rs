//! Byte strings, or nulls, that lie in memory which something else owns.

use std::ptr::null;
use std::sync::Arc;

use crate::prefetch::{AHEAD, prefetch};
use crate::rdkafka::bytes;

/// The CPU fetches the rest of a long value by itself.
const FIRST_BYTES: usize = 128;

/// A start, which is null for a null, and a length.
pub type Span = (*const u8, usize);

pub struct Values {
    spans: Vec<Span>,
    owner: Arc<dyn Send + Sync>,
}

// SAFETY: the bytes never change.
unsafe impl Send for Values {}
unsafe impl Sync for Values {}

impl Values {
    /// # Safety
    /// The spans stay as they are for as long as `owner` lives.
    pub unsafe fn new(spans: Vec<Span>, owner: Arc<dyn Send + Sync>) -> Self {
        Self { spans, owner }
    }

    pub fn owning(values: Vec<Option<Vec<u8>>>) -> Self {
        let spans = values.iter().map(|it| it.as_ref().map_or((null(), 0), |it| (it.as_ptr(), it.len())));
        Self { spans: spans.collect(), owner: Arc::new(values) }
    }

    pub fn len(&self) -> usize {
        self.spans.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Option<&[u8]>> {
        self.spans.iter().enumerate().map(|(row, &(start, len))| {
            if let Some(&(coming, _)) = self.spans.get(row + AHEAD) {
                prefetch(coming, FIRST_BYTES);
            }
            // SAFETY: we hold the owner.
            unsafe { bytes(start, len) }
        })
    }

    /// None if there is no such row.
    pub fn get(&self, row: usize) -> Option<Option<&[u8]>> {
        // SAFETY: we hold the owner.
        self.spans.get(row).map(|&(start, len)| unsafe { bytes(start, len) })
    }

    /// None if a row is missing.
    pub fn take(&self, rows: impl Iterator<Item = usize>) -> Option<Self> {
        let spans = rows.map(|row| self.spans.get(row).copied()).collect::<Option<_>>()?;
        Some(Self { spans, owner: self.owner.clone() })
    }
}
