//! Copies tensors from a checkpoint's safetensors files to a device, in the model's type and layout.

use super::Config;
use super::config::{Format, Quantisation};
use super::kernels::convert;
use super::weights::Matrix;
use safetensors::tensor::{Dtype, SafeTensors};
use std::path::{Path, PathBuf};
use wave::args::{In, Out};
use wave::prelude::*;
use wave::{AnyKernel, AnyTensor, DType, Error, Kernel, Result};
use wave_kernels::quantised::{from_awq, from_gptq};

/// A module's name and its rows.
type Part = (String, usize);

const FLOATS: [(Dtype, DType); 3] = [(Dtype::BF16, DType::BF16), (Dtype::F16, DType::F16), (Dtype::F32, DType::F32)];

type Unpacker = Kernel<(In<i32>, In<i32>, Out<u8>, Out<u8>)>;

pub(super) struct Checkpoint<'a> {
    pub device: &'a Device,
    folder: &'a Path,
    files: Vec<SafeTensors<'a>>,
    /// From each of [`FLOATS`] to the model's type.
    converters: [AnyKernel; 3],
    unpacker: Option<(Quantisation, Unpacker)>,
}

impl<'a> Checkpoint<'a> {
    /// The `files` of `folder`, for a model of the type `T`.
    pub fn new<T: Float>(
        device: &'a Device,
        config: &Config,
        folder: &'a Path,
        files: &'a [(PathBuf, Vec<u8>)],
    ) -> Result<Self> {
        let parsed = files.iter().map(|(path, bytes)| {
            SafeTensors::deserialize(bytes).map_err(|why| Error::new(format!("{} is damaged: {why}", path.display())))
        });
        Ok(Self {
            device,
            folder,
            files: parsed.collect::<Result<_>>()?,
            converters: [convert::<bf16, T>().erased(), convert::<f16, T>().erased(), convert::<f32, T>().erased()],
            unpacker: config
                .quantisation
                .map(|it| (it, if it.format == Format::Gptq { from_gptq() } else { from_awq() })),
        })
    }

    /// The tensors `kind` of some modules, one after another.
    pub fn stack<T: Element>(&self, parts: &[Part], kind: &str, row: &[usize]) -> Result<Tensor<T>> {
        let (shape, width) = (|rows: usize| [&[rows], row].concat(), row.iter().product());
        let (stacked, mut start) = (Tensor::zeros(self.device, &shape(parts.iter().map(|part| part.1).sum()))?, 0);
        for (name, rows) in parts {
            let into = stacked.strided(start * width, &[*rows, width], &[width, 1])?;
            self.fill(&format!("{name}.{kind}"), &shape(*rows), into)?;
            start += rows;
        }
        Ok(stacked)
    }

    pub fn matrix<T: Float, W: Number>(&self, parts: &[Part], depth: usize) -> Result<Matrix<T, W>> {
        let (device, all) = (self.device, parts.iter().map(|part| part.1).sum());
        let groups = self.unpacker.as_ref().map_or(0, |(it, _)| it.group.map_or(1, |group| depth / group));
        let (scales, zeros) = (Tensor::zeros(device, &[all, groups])?, Tensor::zeros(device, &[all, groups])?);
        let Some((Quantisation { format, .. }, unpacker)) = &self.unpacker else {
            return Ok(Matrix { stored: self.stack(parts, "weight", &[depth])?, scales, zeros });
        };
        let (stored, mut start) = (Tensor::zeros(device, &[all, depth / 2])?, 0);
        for &(ref name, rows) in parts {
            let words = |kind: &str, shape: [usize; 2]| {
                let (_, bytes) = self.find(&format!("{name}.{kind}"), &shape, &[(Dtype::I32, DType::I32)])?;
                AnyTensor::from_bytes(device, DType::I32, &shape, bytes)?.typed()
            };
            let codes = words("qweight", if *format == Format::Gptq { [depth / 8, rows] } else { [depth, rows / 8] })?;
            let own = || start..start + rows;
            let (into, zeros) = (&mut stored.slice(0, own())?, &mut zeros.slice(0, own())?);
            unpacker.launch(device, (&codes, &words("qzeros", [groups, rows / 8])?, into, zeros))?;
            self.fill(&format!("{name}.scales"), &[groups, rows], scales.slice(0, own())?.transpose(0, 1)?)?;
            start += rows;
        }
        Ok(Matrix { stored: stored.erased().typed()?, scales, zeros })
    }

    /// Copies the floats `name` to a matrix with as many.
    fn fill<T: Element>(&self, name: &str, shape: &[usize], mut into: Tensor<T>) -> Result<()> {
        let (kind, bytes) = self.find(name, shape, &FLOATS)?;
        let (_, dtype) = FLOATS[kind];
        if dtype == T::DTYPE {
            return into.erased().copy_from_bytes(bytes);
        }
        let saved = AnyTensor::from_bytes(self.device, dtype, into.shape(), bytes)?;
        self.converters[kind].launch(self.device, &[(&saved).into(), (&mut into).into()])
    }

    /// Which of the `types` the tensor `name` has, and its bytes.
    fn find(&self, name: &str, shape: &[usize], types: &[(Dtype, DType)]) -> Result<(usize, &'a [u8])> {
        let fault = match self.files.iter().find_map(|file| file.tensor(name).ok()) {
            None => "is missing".to_owned(),
            Some(part) if part.shape() != shape => format!("is {:?}, and config.json asks for {shape:?}", part.shape()),
            Some(part) => match types.iter().position(|it| it.0 == part.dtype()) {
                Some(at) => return Ok((at, part.data())),
                None => {
                    format!("holds {}, and not one of {:?}", part.dtype(), Vec::from_iter(types.iter().map(|it| it.0)))
                }
            },
        };
        Err(Error::new(format!("in {}, the weight `{name}` {fault}", self.folder.display())))
    }
}

/// The path and the contents of each safetensors file in `folder`.
pub(super) fn read_files(folder: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let unreadable = |path: &Path, why| Error::new(format!("cannot read {}: {why}", path.display()));
    let mut files = Vec::new();
    for entry in folder.read_dir().map_err(|why| unreadable(folder, why))? {
        let path = entry.map_err(|why| unreadable(folder, why))?.path();
        if path.extension().is_some_and(|extension| extension == "safetensors") {
            let bytes = std::fs::read(&path).map_err(|why| unreadable(&path, why))?;
            files.push((path, bytes));
        }
    }
    if files.is_empty() {
        return Err(Error::new(format!("{} has no weights as *.safetensors", folder.display())));
    }
    Ok(files)
}
