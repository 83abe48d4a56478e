//! The Python package `wave_rs`: kernels of the library or of a bundle, on DLPack tensors and the caller's stream.

mod call;
mod dlpack;
mod form;
mod library;
mod process;
mod pytorch;

use call::{Call, Owners, Queue};
use form::{Forms, Source};
use process::Outcome;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyTuple, PyType};
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use wave::AnyKernel;
use wave_harness::recipe::Recipe;

pyo3::create_exception!(
    wave_rs,
    Error,
    pyo3::exceptions::PyException,
    "Why a kernel could not be compiled or launched."
);

fn refuse(why: impl ToString) -> PyErr {
    Error::new_err(why.to_string())
}

/// A kernel of the library, with the settings, sizes and constraints that `wave run --set` takes.
///
/// Element types come from the tensors. Keep the object to launch it again.
#[pyclass(frozen, module = "wave_rs")]
struct Kernel {
    forms: Forms,
    origin: Origin,
}

/// What a kernel was made from, and so what makes a copy.
enum Origin {
    Library { name: String, settings: Vec<(String, String)> },
    Bundled { bundle: Py<Bundle>, name: String },
}

/// A function and its arguments, from which `pickle` and `copy` make an object again.
type Reduced<'py> = (Bound<'py, PyAny>, Bound<'py, PyTuple>);

type Described = (String, &'static str, Option<Vec<String>>, bool);

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (name, settings = None))]
    fn new(name: &str, settings: Option<&Bound<PyAny>>) -> PyResult<Self> {
        let settings = settings.map(dict).transpose()?.into_iter().flatten();
        let pairs = settings.map(|(name, value)| Ok((name.extract()?, value.str()?.to_string())));
        let settings = pairs.collect::<PyResult<Vec<_>>>()?;
        let recipe = Recipe::new(name, &settings).map_err(refuse)?;
        let forms = Forms::new(Source::Library(recipe.into())).map_err(refuse)?;
        Ok(Self { forms, origin: Origin::Library { name: name.into(), settings } })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        match &self.origin {
            Origin::Library { name, settings } => {
                // A dict keeps their order, and the later of two names for one setting wins.
                let settings = PyDict::from_sequence(&settings.into_pyobject(py)?)?;
                Ok((py.get_type::<Self>().into_any(), (name, settings).into_pyobject(py)?))
            }
            Origin::Bundled { bundle, name } => {
                Ok((py.get_type::<Bundle>().getattr("kernel")?, (bundle, name).into_pyobject(py)?))
            }
        }
    }

    /// Queues the kernel, with no copy and no wait. `arguments` has its inputs, outputs and scalars by name.
    ///
    /// `stream` is a raw stream of the tensors' GPU, in place of the current one of the first tensor's library.
    /// `target` replaces the GPU's best target. `check` waits for offsets and page numbers, and refuses wrong ones.
    #[pyo3(signature = (arguments, *, stream = None, target = None, check = false))]
    fn __call__(
        &self,
        arguments: &Bound<PyAny>,
        stream: Option<usize>,
        target: Option<&str>,
        check: bool,
    ) -> PyResult<()> {
        let (mut call, owners, queue) = Call::gather(&self.forms, &dict(arguments)?, stream, target)?;
        launch(arguments.py(), &owners, || call.run(&queue.device, check, AnyKernel::launch))
    }

    /// The name, the element type, the dims of a tensor, and whether it is an output, for each argument.
    fn _parameters(&self) -> PyResult<Vec<Described>> {
        let parameters = self.forms.declared().and_then(|kernel| kernel.parameters()).map_err(refuse)?;
        Ok(parameters.into_iter().map(|it| (it.name, it.dtype.name(), it.dims, it.output)).collect())
    }

    /// The shapes of the outputs, from those of the inputs and from the scalars, by name.
    fn _output_shapes(
        &self,
        shapes: HashMap<String, Vec<usize>>,
        scalars: HashMap<String, f64>,
    ) -> PyResult<Vec<Vec<usize>>> {
        self.forms.output_shapes(&shapes, &scalars).map_err(refuse)
    }

    /// Compiles the kernel for these arguments, and gives a `Launch` that keeps them. Several threads can do so at once.
    #[pyo3(signature = (arguments, *, stream = None, target = None))]
    fn bind(&self, arguments: &Bound<PyAny>, stream: Option<usize>, target: Option<&str>) -> PyResult<Launch> {
        let (mut call, owners, queue) = Call::gather(&self.forms, &dict(arguments)?, stream, target)?;
        process::detach(arguments.py(), || call.run(&queue.device, false, AnyKernel::prepare))?.into_result()?;
        Ok(Launch { call: Mutex::new(call), owners, queue })
    }
}

/// Runs a launch without the interpreter. One that is refused has written nothing.
fn launch(py: Python, owners: &Owners, run: impl FnOnce() -> wave::Result<()> + Send) -> PyResult<()> {
    let outcome = process::detach(py, run)?;
    if !matches!(outcome, Outcome::Refused(_)) {
        owners.note_writes(py)?;
    }
    outcome.into_result()
}

/// `module.name`, if the program has imported it.
fn loaded<'py>(py: Python<'py>, module: &str, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    MODULES.import(py, "sys", "modules")?.get_item(module)?.map_or(Ok(None), |module| module.getattr_opt(name))
}

fn dict<'py>(mapping: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
    mapping.cast().cloned().or_else(|_| PyDict::from_sequence(mapping.cast::<PyMapping>()?.items()?.as_any()))
}

/// A compiled kernel with its arguments. Each call queues it once more.
#[pyclass(frozen, module = "wave_rs")]
struct Launch {
    call: Mutex<Call>,
    owners: Owners,
    queue: Queue,
}

#[pymethods]
impl Launch {
    fn __call__(&self, py: Python) -> PyResult<()> {
        self.owners.check(py)?;
        let device = self.queue.now(py)?;
        let run = || self.call.lock().unwrap_or_else(PoisonError::into_inner).run(&device, false, AnyKernel::launch);
        launch(py, &self.owners, run)
    }

    fn __reduce__(&self) -> PyResult<()> {
        let advice = "copy the `Kernel` and the tensors, and call `bind` again";
        Err(PyTypeError::new_err(format!("a `Launch` is tied to its tensors' memory, so it has no copy; {advice}")))
    }
}

/// A file of kernels that were compiled earlier. It is machine code, so trust it as you would an extension module.
#[pyclass(frozen, module = "wave_rs")]
struct Bundle(wave::Bundle);

#[pymethods]
impl Bundle {
    #[new]
    fn new(path: PathBuf) -> PyResult<Self> {
        // SAFETY: the class asks this trust of its caller.
        unsafe { wave::Bundle::open(path) }.map(Self).map_err(refuse)
    }

    /// The names of its kernels, in alphabetical order.
    fn names(&self) -> Vec<&str> {
        self.0.names().collect()
    }

    /// The kernel called `name`. Keep it to launch it again.
    fn kernel(bundle: Py<Self>, name: String) -> PyResult<Kernel> {
        let forms = bundle.get().0.kernel(&name).map(Source::Bundled).and_then(Forms::new).map_err(refuse)?;
        Ok(Kernel { forms, origin: Origin::Bundled { bundle, name } })
    }

    /// A pickle holds the code itself, since the file may change or be on another machine.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Reduced<'py>> {
        let bytes = PyBytes::new(py, &self.0.to_bytes());
        Ok((py.get_type::<Self>().getattr("_from_bytes")?, (bytes,).into_pyobject(py)?))
    }

    /// Stored pickles call this by name.
    #[classmethod]
    fn _from_bytes(_class: &Bound<PyType>, bytes: &[u8]) -> PyResult<Self> {
        // SAFETY: whoever loads a pickle already trusts it to run any code.
        unsafe { wave::Bundle::from_bytes(bytes) }.map(Self).map_err(refuse)
    }
}

/// What the registry says of each kernel.
#[pyfunction]
fn _library() -> PyResult<Vec<library::Entry>> {
    library::entries().map_err(refuse)
}

/// Runs the `wave` command, and gives its exit status.
#[pyfunction]
fn command(arguments: Vec<OsString>) -> i32 {
    (wave_cli::main(arguments) != std::process::ExitCode::SUCCESS).into()
}

#[pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use super::{_library, Bundle, Error, Kernel, Launch, command};
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        super::process::register_at_fork(module.py())
    }
}
