//! Transom's optional reader: from a Kafka fetch to columns. This file is what Python sees of it.

mod consumer;
mod json;
mod prefetch;
mod rdkafka;
mod records;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::ArrayRef;
use pyo3::exceptions::{PyException, PyIndexError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::json::Kind;
use crate::records::{Failure, Header, Messages};

pyo3::create_exception!(transom_native, ClientError, PyException);

#[pyclass(frozen)]
#[derive(Clone)]
struct Column(ArrayRef);

#[pymethods]
impl Column {
    #[pyo3(signature = (requested_schema=None))]
    fn __arrow_c_array__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        drop(requested_schema); // the protocol makes it a wish
        let (array, schema) = arrow_array::ffi::to_ffi(&self.0.to_data())
            .map_err(|it| PyValueError::new_err(it.to_string()))?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }
}

#[pyclass(frozen)]
struct Fields(json::Fields);

#[pymethods]
impl Fields {
    #[new]
    fn new(fields: Vec<(Vec<String>, String)>) -> PyResult<Self> {
        let mut tree = json::Fields::default();
        for (path, kind) in &fields {
            let kind = match kind.as_str() {
                "int" => Kind::Int,
                "float" => Kind::Float,
                "bool" => Kind::Bool,
                "text" => Kind::Text,
                "token" => Kind::Token,
                _ => return Err(PyValueError::new_err("there is no such kind of field")),
            };
            tree.add(path, kind).ok_or_else(|| PyValueError::new_err("these paths make no tree"))?;
        }
        Ok(Self(tree))
    }
}

fn no_such_row() -> PyErr {
    PyIndexError::new_err("there is no such row")
}

#[pyclass(frozen)]
struct Values(values::Values);

#[pymethods]
impl Values {
    #[new]
    fn new(values: Vec<Option<Vec<u8>>>) -> Self {
        Self(values::Values::owning(values))
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn get(&self, row: usize) -> PyResult<Option<&[u8]>> {
        self.0.get(row).ok_or_else(no_such_row)
    }

    fn to_list(&self) -> Vec<Option<&[u8]>> {
        self.0.iter().collect()
    }

    /// `rows` are 32-bit numbers in this machine's byte order.
    fn take(&self, rows: &[u8]) -> PyResult<Self> {
        let rows = rows.as_chunks().0.iter().map(|row| u32::from_ne_bytes(*row) as usize);
        self.0.take(rows).map(Self).ok_or_else(no_such_row)
    }

    fn parse_json(&self, py: Python<'_>, fields: &Fields) -> (Vec<Column>, Vec<usize>) {
        let (columns, left) = py.detach(|| fields.0.parse(&self.0));
        (columns.into_iter().map(Column).collect(), left)
    }
}

#[pyclass(frozen)]
struct Headers(Arc<Messages>);

#[pymethods]
impl Headers {
    fn get(&self, row: usize) -> PyResult<Vec<Header<'_>>> {
        self.0.headers(row).ok_or_else(no_such_row)
    }

    fn any(&self) -> bool {
        self.0.have_headers()
    }
}

#[pyclass(frozen, get_all)]
struct Fetched {
    columns: (Column, Column, Column, Column),
    values: Py<Values>,
    headers: Py<Headers>,
    errors: Vec<Failure>,
}

#[pyclass(frozen)]
struct Library(Arc<rdkafka::Rdkafka>);

#[pymethods]
impl Library {
    #[new]
    fn new(path: &str) -> PyResult<Self> {
        let loaded = rdkafka::Rdkafka::load(path).map_err(|error| PyOSError::new_err(error.to_string()))?;
        Ok(Self(Arc::new(loaded)))
    }
}

#[pyclass]
struct Consumer(Option<consumer::Consumer>);

impl Consumer {
    fn open(&mut self) -> PyResult<&mut consumer::Consumer> {
        self.0.as_mut().ok_or_else(|| ClientError::new_err("the consumer is closed"))
    }
}

#[pymethods]
impl Consumer {
    #[new]
    fn new(
        py: Python<'_>,
        library: &Library,
        settings: BTreeMap<String, String>,
        first_sources: HashMap<String, i32>,
    ) -> PyResult<Self> {
        let settings: Vec<_> = settings.into_iter().collect();
        let made = py.detach(|| consumer::Consumer::new(library.0.clone(), &settings, first_sources));
        Ok(Self(Some(made.map_err(ClientError::new_err)?)))
    }

    fn assign(&mut self, py: Python<'_>, partitions: Vec<(String, i32, i64)>) -> PyResult<()> {
        let consumer = self.open()?;
        py.detach(|| consumer.assign(&partitions)).map_err(ClientError::new_err)
    }

    fn unassign(&mut self, py: Python<'_>, partitions: Vec<(String, i32)>) -> PyResult<()> {
        let consumer = self.open()?;
        py.detach(|| consumer.unassign(&partitions)).map_err(ClientError::new_err)
    }

    /// None if nothing at all came.
    fn poll(
        &mut self,
        py: Python<'_>,
        limit: usize,
        limit_bytes: usize,
        wait_s: f64,
    ) -> PyResult<Option<Fetched>> {
        let wait = Duration::try_from_secs_f64(wait_s).map_err(|it| PyValueError::new_err(it.to_string()))?;
        let consumer = self.open()?;
        let Some(records) = py.detach(|| consumer.poll(limit, limit_bytes, wait)) else { return Ok(None) };
        Ok(Some(Fetched {
            columns: records.columns.map(Column).into(),
            values: Py::new(py, Values(records.values))?,
            headers: Py::new(py, Headers(records.messages))?,
            errors: records.failures,
        }))
    }

    fn take_error(&mut self) -> PyResult<Option<(i32, String)>> {
        Ok(self.open()?.take_error())
    }

    fn close(&mut self, py: Python<'_>) {
        let consumer = self.0.take();
        py.detach(|| drop(consumer));
    }
}

#[pymodule]
mod transom_native {
    /// Raised with every change that the Python side must know of. It is `INTERFACE` in transom/native.py.
    #[pymodule_export]
    const INTERFACE: u32 = 1;

    #[pymodule_export]
    use super::{ClientError, Column, Consumer, Fetched, Fields, Headers, Library, Values};
}
