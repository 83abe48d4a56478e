//! What the registry says of each kernel, from which the Python package makes its operators.

use pyo3::prelude::*;
use wave_kernels::registry::{self, Gradient, Setting, Takes};

/// The fields of `wave_rs._library.Entry`.
#[derive(IntoPyObject)]
pub(crate) struct Entry {
    name: &'static str,
    summary: &'static str,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    keywords: Vec<Keyword>,
    has_gradient: bool,
    skips_rows: bool,
}

#[derive(IntoPyObject)]
struct Tensor {
    name: String,
    dims: Vec<String>,
    /// Under the default settings.
    dtype: &'static str,
    is_optional: bool,
    /// The setting that names its type, if one does.
    type_setting: Option<&'static str>,
}

#[derive(IntoPyObject)]
struct Keyword {
    name: &'static str,
    /// Its type in an operator's schema.
    kind: &'static str,
    default: Option<f64>,
    help: String,
}

pub(crate) fn entries() -> wave::Result<Vec<Entry>> {
    registry::ALL.iter().map(entry).collect()
}

fn entry(entry: &registry::Entry) -> wave::Result<Entry> {
    let (mut inputs, mut outputs, type_settings) = (Vec::new(), Vec::new(), entry.type_settings()?);
    for parameter in entry.with_every_input()?.parameters()? {
        let Some(dims) = parameter.dims else { continue };
        let (name, dtype) = (parameter.name, parameter.dtype.name());
        let type_setting = type_settings.iter().find(|(_, tensor)| *tensor == name).map(|(setting, _)| *setting);
        let tensor = Tensor { is_optional: entry.optional.contains(&&*name), name, dims, dtype, type_setting };
        if parameter.output { outputs.push(tensor) } else { inputs.push(tensor) }
    }
    let (keywords, has_gradient) =
        (entry.settings.iter().filter_map(keyword).collect(), !matches!(entry.gradient, Gradient::None));
    let registry::Entry { name, summary, skips_rows, .. } = *entry;
    Ok(Entry { name, summary, inputs, outputs, keywords, has_gradient, skips_rows })
}

fn keyword(setting: &Setting) -> Option<Keyword> {
    let (kind, default) = match setting.takes {
        Takes::Real => ("float", None),
        Takes::RealOr(default) => ("float", Some(default)),
        Takes::Whole => ("SymInt", None),
        Takes::Word => ("str", None),
        Takes::OutputType => ("ScalarType", None),
        Takes::InputType | Takes::OptionalInput(_) | Takes::Instruction => return None,
    };
    let help = match setting.takes {
        Takes::OutputType => {
            format!("{} (default: that of inputs wider than a byte, or else the kernel's)", setting.help)
        }
        _ => format!("{} (default: {})", setting.help, setting.default),
    };
    Some(Keyword { name: setting.name, kind, default, help })
}
