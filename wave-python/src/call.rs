//! From a dict of Python objects to a launch. This runs for each launch, so all that can be kept is in `form`.

use crate::dlpack::{self, Home, Library, Owner};
use crate::form::{Form, Forms, Slot};
use crate::{loaded, process, refuse};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyString};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError};
use wave::{AnyKernel, AnyTensor, Argument, DType, Device, Emulation, Parameter};

type Few<T> = SmallVec<[T; 10]>;

/// A kernel's arguments, in its own order.
pub(crate) struct Call {
    form: Arc<Form>,
    values: Few<Value>,
}

/// What keeps the tensors of a [`Call`] alive, each with its place among the parameters.
pub(crate) struct Owners(Arc<Form>, Few<(usize, Owner)>);

impl Owners {
    /// Refuses a later launch on memory that a tensor has given up.
    pub fn check(&self, py: Python) -> PyResult<()> {
        for (i, owner) in &self.1 {
            if owner.has_moved(py)? {
                let name = &self.0.parameters[*i].name;
                return Err(refuse(format!("`{name}` has other memory than when it was bound; call `bind` again")));
            }
        }
        Ok(())
    }

    /// Tells the outputs' libraries that the kernel has written them.
    pub fn note_writes(&self, py: Python) -> PyResult<()> {
        self.1.iter().filter(|(i, _)| self.0.parameters[*i].output).try_for_each(|(_, owner)| owner.note_write(py))
    }
}

enum Value {
    Tensor(AnyTensor),
    Number(f64),
    /// An `f64` cannot hold each of these.
    Long(i64),
    UnsignedLong(u64),
}

/// Where a launch is queued.
pub(crate) struct Queue {
    /// It is on `stream`.
    pub device: Device,
    home: Home,
    stream: usize,
    /// Whose current stream that was, unless the caller named one.
    follows: Option<Library>,
}

impl Call {
    pub fn gather(
        forms: &Forms,
        arguments: &Bound<PyDict>,
        stream: Option<usize>,
        target: Option<&str>,
    ) -> PyResult<(Self, Owners, Queue)> {
        let given = arguments.iter().filter(|(_, object)| !object.is_none());
        let given = given.map(|(name, object)| Ok((name.cast_into::<PyString>()?, object)));
        let given: Few<_> = given.collect::<PyResult<_>>()?;
        let names: Few<_> = given.iter().map(|(name, _)| name.to_str()).collect::<PyResult<_>>()?;
        let first = (0..given.len()).find(|&i| !forms.is_scalar(names[i]));
        let first = first.ok_or_else(|| refuse("no tensor was given"))?;

        let (first_type, first_library) = (given[first].1.get_type(), Library::of(&given[first].1));
        let queue = Queue::new(names[first], &given[first].1, first_library, stream, target)?;
        // A library's table orders no streams, so it serves only on the library's own.
        let on_our_stream = |library: Option<Library>| match library {
            Some(it) => Ok::<_, PyErr>((it.current_stream(arguments.py(), queue.home)? == queue.stream).then_some(it)),
            None => Ok(None),
        };
        let first_library = if stream.is_none() { first_library } else { on_our_stream(first_library)? };
        let mut tensors = Few::new();
        for (name, (_, object)) in names.iter().zip(&given) {
            if forms.is_scalar(name) {
                tensors.push(None);
                continue;
            }
            let is_alike = object.get_type_ptr() == first_type.as_type_ptr();
            let borrowed = match if is_alike { first_library } else { on_our_stream(Library::of(object))? } {
                Some(library) => {
                    refuse_gradient(name, object)?;
                    dlpack::view(name, object, library, queue.home, &queue.device)?
                }
                None => {
                    refuse_masked(name, object)?;
                    dlpack::export(name, object, queue.stream, queue.home, &queue.device)?
                }
            };
            refuse_negated(name, object, &borrowed.tensor)?;
            tensors.push(Some(borrowed));
        }

        let dtypes: Few<_> = tensors.iter().map(|it| it.as_ref().map(|it| it.tensor.dtype())).collect();
        let form = forms.find(&names, &dtypes).map_err(refuse)?;
        let (mut values, mut owners) = (Few::new(), Few::new());
        for (place, (parameter, slot)) in form.parameters.iter().zip(&form.slots).enumerate() {
            values.push(match *slot {
                Slot::Default => Value::Number(0.0),
                Slot::Given(i) | Slot::Repeated(i) => match tensors[i].take() {
                    None => scalar(parameter, &given[i].1)?,
                    Some(it) if parameter.output && !it.writable => {
                        return Err(refuse(format!("the output `{}` is read-only", parameter.name)));
                    }
                    Some(it) => {
                        owners.push((place, it.owner));
                        Value::Tensor(it.tensor)
                    }
                },
            });
        }
        let (owners, mut call) = (Owners(form.clone(), owners), Self { form, values });
        call.complete()?;
        Ok((call, owners, queue))
    }

    /// Works out what depends on the dims' lengths: default scalars, and the shapes of inputs that are broadcast.
    fn complete(&mut self) -> PyResult<()> {
        for (i, (parameter, slot)) in self.form.parameters.iter().zip(&self.form.slots).enumerate() {
            self.values[i] = match (slot, &self.values[i]) {
                (Slot::Default, _) => Value::Number(self.form.default(&parameter.name, |dim| self.len(dim))),
                (Slot::Repeated(_), Value::Tensor(tensor)) => {
                    let shape: Few<_> = parameter.dims.iter().flatten().map(|dim| self.len(dim)).collect();
                    let view = tensor.broadcast(&shape);
                    Value::Tensor(view.map_err(|why| refuse(format!("`{}`: {why}", parameter.name)))?)
                }
                _ => continue,
            };
        }
        Ok(())
    }

    fn tensors(&self) -> impl Iterator<Item = (&Parameter, &AnyTensor)> {
        let all = self.form.parameters.iter().zip(&self.values);
        all.filter_map(|(parameter, value)| if let Value::Tensor(it) = value { Some((parameter, it)) } else { None })
    }

    /// A dim's length in the first tensor that has it. If a rank is wrong, the launch says so.
    fn len(&self, dim: &str) -> usize {
        let along = |(parameter, tensor): (&Parameter, &AnyTensor)| {
            tensor.shape().get(parameter.dims.as_ref()?.iter().position(|name| name == dim)?).copied()
        };
        self.tensors().find_map(along).unwrap_or(1)
    }

    /// Indices on the host cost little to check, so they always are.
    pub fn run(
        &mut self,
        device: &Device,
        check: bool,
        action: fn(&AnyKernel, &Device, &[Argument]) -> wave::Result<()>,
    ) -> wave::Result<()> {
        if check || !device.is_gpu() {
            self.form.check(|name| self.tensors().find(|it| it.0.name == name).map(|it| it.1))?;
        }
        let arguments = self.form.parameters.iter().zip(&mut self.values).map(|(parameter, value)| match value {
            Value::Tensor(tensor) => {
                if parameter.output {
                    tensor.into()
                } else {
                    (&*tensor).into()
                }
            }
            Value::Number(number) => Argument::number(parameter.dtype, *number),
            Value::Long(number) => Argument::scalar(*number),
            Value::UnsignedLong(number) => Argument::scalar(*number),
        });
        action(&self.form.kernel, device, &arguments.collect::<Few<_>>())
    }
}

fn scalar(parameter: &Parameter, object: &Bound<PyAny>) -> PyResult<Value> {
    let value = match parameter.dtype {
        DType::Bool => object.cast::<PyBool>().map(|it| Value::Number(it.is_true().into())).map_err(PyErr::from),
        DType::I8 => object.extract::<i8>().map(|it| Value::Number(it.into())),
        DType::I16 => object.extract::<i16>().map(|it| Value::Number(it.into())),
        DType::I32 => object.extract::<i32>().map(|it| Value::Number(it.into())),
        DType::I64 => object.extract().map(Value::Long),
        DType::U8 => object.extract::<u8>().map(|it| Value::Number(it.into())),
        DType::U16 => object.extract::<u16>().map(|it| Value::Number(it.into())),
        DType::U32 => object.extract::<u32>().map(|it| Value::Number(it.into())),
        DType::U64 => object.extract().map(Value::UnsignedLong),
        _ => object.extract().map(Value::Number),
    };
    value.map_err(|why| refuse(format!("`{}` must be a scalar of {}: {why}", parameter.name, parameter.dtype)))
}

/// PyTorch's `__dlpack__` refuses such a tensor itself, and its table does not.
fn refuse_gradient(name: &str, object: &Bound<PyAny>) -> PyResult<()> {
    let py = object.py();
    let wants = object.getattr_opt(intern!(py, "requires_grad"))?.map_or(Ok(false), |it| it.is_truthy())?;
    if wants && py.import(intern!(py, "torch"))?.call_method0(intern!(py, "is_grad_enabled"))?.is_truthy()? {
        let advice = "launch under `torch.no_grad()`, detach it, or use an operator of `wave_rs.torch`";
        return Err(refuse(format!("`{name}` requires a gradient, and a bare launch gives none; {advice}")));
    }
    Ok(())
}

/// PyTorch exports `z.conj().imag` without its sign. Such a view has no stride of 1, so most tensors are not asked.
fn refuse_negated(name: &str, object: &Bound<PyAny>, tensor: &AnyTensor) -> PyResult<()> {
    if !tensor.strides().contains(&1)
        && let Some(is_negated) = object.getattr_opt(intern!(object.py(), "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        return Err(refuse(format!("`{name}` is a negated view; pass `{name}.resolve_neg()`")));
    }
    Ok(())
}

/// NumPy exports a masked array without its mask.
fn refuse_masked(name: &str, object: &Bound<PyAny>) -> PyResult<()> {
    if let Some(is_masked) = loaded(object.py(), "numpy.ma", "is_masked")?
        && is_masked.call1((object,))?.is_truthy()?
    {
        return Err(refuse(format!("`{name}` has masked elements; pass `{name}.filled(..)`")));
    }
    Ok(())
}

impl Queue {
    fn new(
        name: &str,
        first: &Bound<PyAny>,
        library: Option<Library>,
        stream: Option<usize>,
        target: Option<&str>,
    ) -> PyResult<Self> {
        let (home, follows) = (Home::of(name, first, library)?, library.filter(|_| stream.is_none()));
        let stream = match follows {
            Some(library) => library.current_stream(first.py(), home)?,
            None => stream.filter(|_| home != Home::HOST).unwrap_or(0),
        };
        Ok(Self { device: open(home, target, stream)?, home, stream, follows })
    }

    /// The device for a later launch, such as one in a graph capture, which has a stream of its own.
    pub fn now(&self, py: Python) -> PyResult<Device> {
        let stream = self.follows.map_or(Ok(self.stream), |library| library.current_stream(py, self.home))?;
        Ok(on_stream(&self.device, stream))
    }
}

/// The device for tensors at `home`. It stays open, and so does its workspace.
fn open(home: Home, target: Option<&str>, stream: usize) -> PyResult<Device> {
    static OPEN: Mutex<Vec<(Home, Option<String>, Device)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((.., device)) = open.iter().find(|entry| entry.0 == home && entry.1.as_deref() == target) {
        return Ok(on_stream(device, stream));
    }
    let name = home.device()? + &target.map(|target| format!(":{target}")).unwrap_or_default();
    let mut device = Device::open(&name).map_err(refuse)?;
    if home == Home::HOST {
        // It is opened by name first, which refuses a target that it cannot run.
        device = Device::emulator(Emulation::default().interrupt(process::a_signal_handler_raised));
    }
    open.push((home, target.map(String::from), device.clone()));
    Ok(on_stream(&device, stream))
}

fn on_stream(device: &Device, stream: usize) -> Device {
    // SAFETY: the stream is that of the tensors' library, or the caller vouches for it, as with DLPack.
    unsafe { device.on_stream(stream as *mut c_void) }
}
