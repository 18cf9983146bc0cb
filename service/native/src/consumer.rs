//! A consumer outside any group.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::Python;

use crate::rdkafka::{CONSUMER, Handle, Message, Rdkafka, owned_text};
use crate::records::{Records, RecordsBuilder};

const MOST_IN_PIECE: usize = 1000;
const FEWEST_PIECES: usize = 4;

pub struct Client {
    pub api: Arc<Rdkafka>,
    handle: Handle,
    last_error: Box<LastError>,
}

/// Such as a failed login. The client keeps trying, and tells only its error callback.
type LastError = Mutex<Option<(i32, String)>>;

unsafe extern "C" fn note_error(_client: Handle, code: c_int, text: *const c_char, opaque: *const c_void) {
    // SAFETY: `opaque` is the client's `last_error`, which outlives its handle.
    if let Ok(mut last) = unsafe { &*opaque.cast::<LastError>() }.lock() {
        *last = Some((code, unsafe { owned_text(text) }));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let client = &*self;
        // SAFETY: its queue and its messages hold it, so they are gone.
        let destroy = || unsafe { (client.api.destroy)(client.handle) };
        // That waits for its threads, and Python may be what drops the last batch.
        Python::try_attach(|py| py.detach(destroy)).unwrap_or_else(destroy);
    }
}

pub struct Consumer {
    client: Arc<Client>,
    queue: Handle,
    first_sources: HashMap<String, i32>,
    piece: usize,
    last_rows: usize,
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl Send for Client {}
unsafe impl Sync for Client {}
unsafe impl Send for Consumer {}
unsafe impl Sync for Consumer {}

fn c_text(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|_| "a name or a value holds a NUL".to_owned())
}

impl Consumer {
    pub fn new(
        api: Arc<Rdkafka>,
        settings: &[(String, String)],
        first_sources: HashMap<String, i32>,
    ) -> Result<Self, String> {
        let settings = settings
            .iter()
            .map(|(name, value)| Ok((c_text(name)?, c_text(value)?)))
            .collect::<Result<Vec<_>, String>>()?;
        let mut cause: [c_char; 512] = [0; 512];
        let last_error = Box::new(LastError::default());
        // SAFETY: a client takes over its configuration; without a client, it is destroyed here.
        unsafe {
            let conf = (api.conf_new)();
            (api.conf_set_log_cb)(conf, null());
            (api.conf_set_error_cb)(conf, note_error);
            (api.conf_set_opaque)(conf, (&raw const *last_error).cast());
            let accepted = settings.iter().all(|(name, value)| {
                (api.conf_set)(conf, name.as_ptr(), value.as_ptr(), cause.as_mut_ptr(), cause.len()) == 0
            });
            let client = match accepted {
                true => (api.new)(CONSUMER, conf, cause.as_mut_ptr(), cause.len()),
                false => null_mut(),
            };
            if client.is_null() {
                (api.conf_destroy)(conf);
                return Err(owned_text(cause.as_ptr()));
            }
            (api.poll_set_consumer)(client);
            let queue = (api.queue_get_consumer)(client);
            if queue.is_null() {
                (api.destroy)(client);
                return Err("group.id is not set".to_owned());
            }
            let client = Arc::new(Client { api, handle: client, last_error });
            Ok(Self { client, queue, first_sources, piece: 1, last_rows: 0 })
        }
    }

    /// Fetch these partitions too, from these offsets.
    pub fn assign(&mut self, partitions: &[(String, i32, i64)]) -> Result<(), String> {
        let names: HashSet<_> = partitions.iter().map(|it| c_text(&it.0)).collect::<Result<_, _>>()?;
        let Client { api, handle, .. } = &*self.client;
        // For a topic that only an assignment names, a connected client takes up to a second to ask for
        // the leaders. For one that is opened, it asks at once.
        // SAFETY: the name is copied.
        let open = |name: &CString| unsafe { (api.topic_new)(*handle, name.as_ptr(), null_mut()) };
        let topics: Vec<_> = names.iter().map(open).filter(|topic| !topic.is_null()).collect();
        let outcome =
            self.change(api.incremental_assign, partitions.iter().map(|it| (it.0.as_str(), it.1, it.2)));
        for topic in topics {
            // SAFETY: it was opened above, and the assignment has a reference of its own.
            unsafe { (api.topic_destroy)(topic) };
        }
        outcome
    }

    /// What was fetched for these partitions is never handed out.
    pub fn unassign(&mut self, partitions: &[(String, i32)]) -> Result<(), String> {
        self.change(
            self.client.api.incremental_unassign,
            partitions.iter().map(|it| (it.0.as_str(), it.1, 0)),
        )
    }

    fn change<'a>(
        &self,
        call: unsafe extern "C" fn(Handle, Handle) -> Handle,
        partitions: impl Iterator<Item = (&'a str, i32, i64)>,
    ) -> Result<(), String> {
        let partitions = partitions
            .map(|(topic, partition, offset)| Ok((c_text(topic)?, partition, offset)))
            .collect::<Result<Vec<_>, String>>()?;
        let api = &self.client.api;
        // SAFETY: the list copies each name, and the call copies the list.
        unsafe {
            let list = (api.topic_partition_list_new)(0);
            for (topic, partition, offset) in &partitions {
                (*(api.topic_partition_list_add)(list, topic.as_ptr(), *partition)).offset = *offset;
            }
            let error = call(self.client.handle, list);
            (api.topic_partition_list_destroy)(list);
            if error.is_null() {
                return Ok(());
            }
            let cause = owned_text((api.error_string)(error));
            (api.error_destroy)(error);
            Err(cause)
        }
    }

    pub fn take_error(&self) -> Option<(i32, String)> {
        self.client.last_error.lock().ok()?.take()
    }

    /// Waits until it has `limit` messages or about `limit_bytes`, or the time is up.
    pub fn poll(&mut self, limit: usize, limit_bytes: usize, wait: Duration) -> Option<Records> {
        let (api, deadline) = (&self.client.api, Instant::now() + wait);
        let mut records = RecordsBuilder::new(self.client.clone(), self.last_rows.min(limit));
        let mut messages: [*mut Message; MOST_IN_PIECE] = [null_mut(); MOST_IN_PIECE];
        let mut left = limit;
        while left > 0 && records.size < limit_bytes {
            let count = self.piece.min(left);
            let wait_ms = deadline.saturating_duration_since(Instant::now()).as_millis();
            let wait_ms = c_int::try_from(wait_ms).unwrap_or(c_int::MAX);
            // SAFETY: there is room for `count` messages.
            let received =
                unsafe { (api.consume_batch_queue)(self.queue, wait_ms, messages.as_mut_ptr(), count) };
            let received = usize::try_from(received).unwrap_or(0);
            let (rows_before, size_before) = (records.len(), records.size);
            // SAFETY: these messages are ours.
            unsafe { records.take(&messages[..received], &self.first_sources) };
            if records.len() > rows_before {
                // Only its number of messages bounds a piece, so that follows their size.
                let size = FEWEST_PIECES * (records.size - size_before) + 1;
                let fitting = (records.len() - rows_before) * limit_bytes / size;
                self.piece = fitting.min(2 * self.piece).clamp(1, MOST_IN_PIECE);
            }
            if received < count {
                break;
            }
            left -= received;
        }
        self.last_rows = records.len();
        records.finish()
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        // SAFETY: the queue goes before its client.
        unsafe {
            (self.client.api.consumer_close)(self.client.handle);
            (self.client.api.queue_destroy)(self.queue);
        }
    }
}
