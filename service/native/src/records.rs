//! One poll's records. Their values and headers stay in librdkafka's messages until these are dropped.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use arrow_array::builder::{BinaryViewBuilder, Int64Builder};
use arrow_array::{ArrayRef, Int32Array, Int64Array};

use crate::consumer::Client;
use crate::prefetch::{AHEAD, prefetch};
use crate::rdkafka::{Message, bytes, owned_text};
use crate::values::{Span, Values};

/// A message lies within a larger allocation of the client's, which is read when it is destroyed.
const AROUND_BYTES: usize = 192;

/// What the client reported in a record's place: its code and text, a topic, a partition and an offset.
pub type Failure = (i32, String, String, i32, i64);
pub type Header<'a> = (&'a str, Option<&'a [u8]>);

/// It keeps their client alive, since that must outlast them.
pub struct Messages {
    client: Arc<Client>,
    pointers: Vec<*mut Message>,
    reading_headers: Mutex<()>,
}

// SAFETY: a message changes only when its headers are first read, and that is under the lock.
unsafe impl Send for Messages {}
unsafe impl Sync for Messages {}

impl Messages {
    /// As with confluent-kafka, a record has none if a name is not UTF-8.
    pub fn headers(&self, row: usize) -> Option<Vec<Header<'_>>> {
        let (api, message) = (&self.client.api, *self.pointers.get(row)?);
        let (mut headers, mut name, mut value, mut len) = (null_mut(), null(), null(), 0);
        let mut found = Vec::new();
        let _lock = self.reading_headers.lock();
        // SAFETY: the headers belong to the message.
        unsafe {
            if (api.message_headers)(message, &mut headers) != 0 {
                return Some(found);
            }
            while (api.header_get_all)(headers, found.len(), &mut name, &mut value, &mut len) == 0 {
                let Ok(name) = CStr::from_ptr(name).to_str() else { return Some(Vec::new()) };
                found.push((name, bytes(value, len)));
            }
        }
        Some(found)
    }

    pub fn have_headers(&self) -> bool {
        (0..self.pointers.len()).any(|row| self.headers(row).is_some_and(|it| !it.is_empty()))
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        for (row, &message) in self.pointers.iter().enumerate() {
            if let Some(coming) = self.pointers.get(row + AHEAD) {
                prefetch(
                    coming.cast::<u8>().wrapping_sub(AROUND_BYTES),
                    2 * AROUND_BYTES + size_of::<Message>(),
                );
            }
            // SAFETY: whatever points into them holds them.
            unsafe { (self.client.api.message_destroy)(message) };
        }
    }
}

pub struct Records {
    /// Sources, offsets, timestamps and keys.
    pub columns: [ArrayRef; 4],
    pub values: Values,
    pub messages: Arc<Messages>,
    pub failures: Vec<Failure>,
}

pub struct RecordsBuilder {
    messages: Messages,
    sources: Vec<i32>,
    offsets: Vec<i64>,
    timestamps: Int64Builder,
    keys: BinaryViewBuilder,
    values: Vec<Span>,
    failures: Vec<Failure>,
    /// The bytes of their keys and values.
    pub size: usize,
}

impl RecordsBuilder {
    pub fn new(client: Arc<Client>, rows: usize) -> Self {
        Self {
            messages: Messages {
                client,
                pointers: Vec::with_capacity(rows),
                reading_headers: Mutex::new(()),
            },
            sources: Vec::with_capacity(rows),
            offsets: Vec::with_capacity(rows),
            timestamps: Int64Builder::with_capacity(rows),
            keys: BinaryViewBuilder::with_capacity(rows),
            values: Vec::with_capacity(rows),
            failures: Vec::new(),
            size: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    /// # Safety
    /// The messages are this client's, and are not used again.
    pub unsafe fn take(&mut self, messages: &[*mut Message], first_sources: &HashMap<String, i32>) {
        let api = &self.messages.client.api;
        let topic_of = |message: &Message| match message.topic.is_null() {
            true => String::new(),
            false => unsafe { owned_text((api.topic_name)(message.topic)) },
        };
        let mut last = (null_mut(), 0);
        for (at, &pointer) in messages.iter().enumerate() {
            if let Some(&coming) = messages.get(at + AHEAD) {
                prefetch(unsafe { (*coming).key }, 1);
            }
            let message = unsafe { &*pointer };
            if message.err != 0 {
                let text = unsafe { owned_text((api.message_errstr)(message)) };
                self.failures.push((message.err, text, topic_of(message), message.partition, message.offset));
                unsafe { (api.message_destroy)(pointer) };
                continue;
            }
            self.messages.pointers.push(pointer);
            if message.topic != last.0 {
                last = (message.topic, first_sources[&topic_of(message)]);
            }
            let timestamp = unsafe { (api.message_timestamp)(message, null_mut()) };
            self.sources.push(last.1 + message.partition);
            self.offsets.push(message.offset);
            self.timestamps.append_option((timestamp >= 0).then_some(timestamp));
            self.keys.append_option(unsafe { bytes(message.key, message.key_len) });
            self.values.push((message.payload, message.len));
            self.size += message.key_len + message.len;
        }
    }

    /// None if nothing at all came.
    pub fn finish(mut self) -> Option<Records> {
        if self.offsets.is_empty() && self.failures.is_empty() {
            return None;
        }
        let messages = Arc::new(self.messages);
        Some(Records {
            columns: [
                Arc::new(Int32Array::from(self.sources)),
                Arc::new(Int64Array::from(self.offsets)),
                Arc::new(self.timestamps.finish()),
                Arc::new(self.keys.finish()),
            ],
            // SAFETY: a payload lasts as long as its message.
            values: unsafe { Values::new(self.values, messages.clone()) },
            messages,
            failures: self.failures,
        })
    }
}
