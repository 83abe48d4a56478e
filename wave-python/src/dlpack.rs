//! Views another library's tensor through DLPack, as `dlpack.h` 1.3 and the Python array API define it.
//!
//! A library that has DLPack's table of C functions, as PyTorch does, is asked through that, since `__dlpack__` costs
//! more than a launch.

use crate::refuse;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use wave::{AnyTensor, DType, Device};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const ROCM: i32 = 10;
const ROCM_HOST: i32 = 11;

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLDataTypeCode` and bits.
const TYPES: [((u8, u8), DType); 13] = [
    ((0, 8), DType::I8),
    ((0, 16), DType::I16),
    ((0, 32), DType::I32),
    ((0, 64), DType::I64),
    ((2, 16), DType::F16),
    ((2, 32), DType::F32),
    ((2, 64), DType::F64),
    ((4, 16), DType::BF16),
    ((6, 8), DType::Bool),
    ((10, 8), DType::F8E4M3),
    ((11, 8), DType::F8E4M3Fnuz),
    ((12, 8), DType::F8E5M2),
    ((13, 8), DType::F8E5M2Fnuz),
];

/// `DLTensor`, with which the older `DLManagedTensor` starts.
#[repr(C)]
struct RawTensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

impl RawTensor {
    fn address(&self) -> u64 {
        self.data as u64 + self.byte_offset
    }
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: RawTensor,
}

/// `DLPackExchangeAPI`.
#[repr(C)]
struct Table {
    version: [u32; 2],
    /// The table of an earlier version, and three functions that pass ownership.
    _unused: [usize; 4],
    view: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut RawTensor) -> c_int>,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// The library that a tensor belongs to, if it has the table.
#[derive(Clone, Copy)]
pub(crate) struct Library(&'static Table);

impl Library {
    pub fn of(object: &Bound<PyAny>) -> Option<Self> {
        let capsule = object.get_type().getattr_opt(intern!(object.py(), "__dlpack_c_exchange_api__")).ok()??;
        let pointer = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: a capsule of this name holds a table that starts with its version, and lives as long as the process.
        let table = unsafe { (pointer.cast::<u32>().read() == 1).then(|| pointer.cast::<Table>().as_ref()) };
        table.filter(|table| table.view.is_some()).map(Self)
    }

    /// The stream that the library now queues its own work on.
    pub fn current_stream(self, py: Python, home: Home) -> PyResult<usize> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: the function writes only `stream`, and sets an exception if it fails.
        match home == Home::HOST || unsafe { (self.0.current_stream)(home.0, home.1, &mut stream) } == 0 {
            true => Ok(stream as usize),
            false => Err(PyErr::fetch(py)),
        }
    }

    /// `object` is one of this library's. The result's pointers hold until Python code runs again.
    fn view(self, object: &Bound<PyAny>) -> PyResult<RawTensor> {
        let (view, mut raw) = (self.0.view.expect("`of` takes no table without it"), MaybeUninit::uninit());
        // SAFETY: the table came from the object's type. The function fills `raw`, or sets an exception.
        unsafe {
            match view(object.as_ptr(), raw.as_mut_ptr()) {
                0 => Ok(raw.assume_init()),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }
}

/// Where a tensor is: DLPack's kind of device, and its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Home(i32, i32);

impl Home {
    pub const HOST: Self = Self(CPU, 0);

    fn new([kind, number]: [i32; 2]) -> Self {
        if matches!(kind, CPU | CUDA_HOST | ROCM_HOST) { Self::HOST } else { Self(kind, number) }
    }

    pub fn of(name: &str, object: &Bound<PyAny>, library: Option<Library>) -> PyResult<Self> {
        match library {
            Some(library) => Ok(Self::new(library.view(object)?.device)),
            None => Ok(Self::new(method(name, object, "__dlpack_device__")?.call0()?.extract()?)),
        }
    }

    /// The name of the device that runs kernels on it.
    pub fn device(self) -> PyResult<String> {
        match self {
            Self(CPU, _) => Ok("emulator".into()),
            Self(CUDA, number) => Ok(format!("cuda:{number}")),
            Self(ROCM, number) => Ok(format!("hip:{number}")),
            Self(kind, _) => Err(refuse(format!("wave has no device for DLPack's device type {kind}"))),
        }
    }

    /// Refuses a tensor that is not where the first one is.
    fn expect(self, name: &str, first: Self) -> PyResult<()> {
        match self == first {
            true => Ok(()),
            false => {
                Err(refuse(format!("`{name}` is on {}, and the first tensor on {}", self.device()?, first.device()?)))
            }
        }
    }
}

fn method<'py>(name: &str, object: &Bound<'py, PyAny>, method: &str) -> PyResult<Bound<'py, PyAny>> {
    object.getattr_opt(method)?.ok_or_else(|| PyTypeError::new_err(format!("`{name}` is not a DLPack tensor")))
}

/// A tensor, and what keeps its memory alive.
pub(crate) struct Borrowed {
    pub tensor: AnyTensor,
    /// Whether a write would reach the caller's tensor.
    pub writable: bool,
    pub owner: Owner,
}

/// What keeps a tensor's memory alive.
pub(crate) struct Owner {
    object: Py<PyAny>,
    /// A capsule holds the memory. A tensor that its library's table gave may later drop it, for other memory or none.
    lent: Option<(Library, u64)>,
}

impl Owner {
    /// Whether the memory is no longer the tensor's, as after PyTorch's `resize_` or `set_`.
    pub fn has_moved(&self, py: Python) -> PyResult<bool> {
        let Some((library, address)) = self.lent else { return Ok(false) };
        Ok(library.view(self.object.bind(py))?.address() != address)
    }
}

/// Views `object` through its library's table. No stream is made to wait.
pub(crate) fn view(name: &str, object: &Bound<PyAny>, library: Library, home: Home, on: &Device) -> PyResult<Borrowed> {
    let raw = library.view(object)?;
    let tensor = tensor(name, &raw, home, on)?;
    let owner = Owner { object: object.clone().unbind(), lent: Some((library, raw.address())) };
    Ok(Borrowed { tensor, writable: true, owner })
}

/// Views `object` through `__dlpack__`. Its library makes `stream` wait for the work that fills it.
pub(crate) fn export(name: &str, object: &Bound<PyAny>, stream: usize, home: Home, on: &Device) -> PyResult<Borrowed> {
    Home::of(name, object, None)?.expect(name, home)?;
    let (py, options, method) = (object.py(), PyDict::new(object.py()), method(name, object, "__dlpack__")?);
    match home.0 {
        CPU => {}
        // The protocol calls CUDA's default stream 1.
        CUDA => options.set_item("stream", stream.max(1))?,
        _ => options.set_item("stream", stream)?,
    }
    let export = |options| method.call((), Some(options));
    let versioned = options.copy()?;
    versioned.set_item("max_version", (1, 1))?;
    let capsule = export(&versioned)
        .or_else(|why| if why.is_instance_of::<PyTypeError>(py) { export(&options) } else { Err(why) });
    let capsule = capsule?.cast_into::<PyCapsule>()?;

    // SAFETY: a capsule of either name holds that struct until it is dropped, and later majors start with the version.
    let (raw, flags) = unsafe {
        match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) if pointer.cast::<u32>().read() != 1 => {
                return Err(refuse(format!("`{name}` speaks a DLPack later than version 1")));
            }
            Ok(pointer) => (&pointer.cast::<Versioned>().as_ref().tensor, pointer.cast::<Versioned>().as_ref().flags),
            Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<RawTensor>().as_ref(), 0),
        }
    };
    let (tensor, writable) = (tensor(name, raw, home, on)?, flags & (READ_ONLY | IS_COPIED) == 0);
    Ok(Borrowed { tensor, writable, owner: Owner { object: capsule.into_any().unbind(), lent: None } })
}

/// The caller keeps the owner of `raw` beside the result.
fn tensor(name: &str, raw: &RawTensor, home: Home, device: &Device) -> PyResult<AnyTensor> {
    Home::new(raw.device).expect(name, home)?;
    let RawTensor { code, bits, lanes, .. } = *raw;
    let Some(&(_, dtype)) = TYPES.iter().find(|entry| entry.0 == (code, bits) && lanes == 1) else {
        return Err(refuse(format!("no kernel takes the type of `{name}` (DLPack code {code}, {bits} bits)")));
    };
    // SAFETY: the shape, and the strides if there are any, have an entry for each axis.
    let read = |array: *const i64| (0..raw.rank.max(0) as usize).map(move |axis| unsafe { array.add(axis).read() });
    let shape: SmallVec<[usize; 8]> = read(raw.shape).map(|len| len as usize).collect();
    let strides: Result<SmallVec<[usize; 8]>, _> = match raw.strides.is_null() {
        true => Ok((1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()),
        false => read(raw.strides).zip(&shape).map(|(step, &len)| if len > 1 { step } else { 0 }.try_into()).collect(),
    };
    let strides = strides.map_err(|_| refuse(format!("`{name}` has a negative stride; pass a copy")))?;
    // SAFETY: the owner vouches for the memory.
    let tensor = unsafe { AnyTensor::from_raw(device, dtype, raw.address(), &shape, &strides) };
    tensor.map_err(|why| refuse(format!("`{name}`: {why}")))
}
