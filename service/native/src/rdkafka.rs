//! The part of librdkafka's public C interface that is used, looked up in a library that is already loaded.

use std::ffi::{CStr, c_char, c_int, c_void};

pub type Handle = *mut c_void;

pub const CONSUMER: c_int = 1;

/// `rd_kafka_message_t`
#[repr(C)]
pub struct Message {
    pub err: c_int,
    pub topic: Handle,
    pub partition: i32,
    pub payload: *const u8,
    pub len: usize,
    pub key: *const u8,
    pub key_len: usize,
    pub offset: i64,
}

/// How `rd_kafka_topic_partition_t` begins.
#[repr(C)]
pub struct TopicPartition {
    pub topic: *mut c_char,
    pub partition: i32,
    pub offset: i64,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Rdkafka {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _library: libloading::Library,
        }

        impl Rdkafka {
            /// `path` is confluent-kafka's extension. A look-up there also searches what it links to.
            pub fn load(path: &str) -> Result<Self, libloading::Error> {
                // SAFETY: Python has loaded it already, and the types are those of rdkafka.h.
                unsafe {
                    let library = libloading::Library::new(path)?;
                    Ok(Self {
                        $($name: *library.get(concat!("rd_kafka_", stringify!($name)).as_bytes())?,)*
                        _library: library,
                    })
                }
            }
        }
    };
}

functions! {
    conf_new() -> Handle;
    conf_set(Handle, *const c_char, *const c_char, *mut c_char, usize) -> c_int;
    conf_set_log_cb(Handle, *const c_void);
    conf_set_error_cb(Handle, unsafe extern "C" fn(Handle, c_int, *const c_char, *const c_void));
    conf_set_opaque(Handle, *const c_void);
    conf_destroy(Handle);
    new(c_int, Handle, *mut c_char, usize) -> Handle;
    poll_set_consumer(Handle) -> c_int;
    queue_get_consumer(Handle) -> Handle;
    queue_destroy(Handle);
    consumer_close(Handle) -> c_int;
    destroy(Handle);
    topic_partition_list_new(c_int) -> Handle;
    topic_partition_list_add(Handle, *const c_char, i32) -> *mut TopicPartition;
    topic_partition_list_destroy(Handle);
    incremental_assign(Handle, Handle) -> Handle;
    incremental_unassign(Handle, Handle) -> Handle;
    error_string(Handle) -> *const c_char;
    error_destroy(Handle);
    consume_batch_queue(Handle, c_int, *mut *mut Message, usize) -> isize;
    message_destroy(*mut Message);
    message_errstr(*const Message) -> *const c_char;
    message_timestamp(*const Message, *mut c_int) -> i64;
    message_headers(*const Message, *mut Handle) -> c_int;
    header_get_all(Handle, usize, *mut *const c_char, *mut *const u8, *mut usize) -> c_int;
    topic_new(Handle, *const c_char, Handle) -> Handle;
    topic_destroy(Handle);
    topic_name(Handle) -> *const c_char;
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn owned_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `start` is null, or points to `len` bytes that outlive the slice.
pub unsafe fn bytes<'a>(start: *const u8, len: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}
