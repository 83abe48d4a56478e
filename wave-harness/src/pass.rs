//! The settings `forward` and `backward`, which put one of the kernels of a gradient in a kernel's place.

use crate::names::spelled;
use wave::{AnyGradient, AnyKernel, Constraints, Error, Result, Wrt};
use wave_core::gradient::GRADIENT_PREFIX;

/// One kernel of a gradient.
#[derive(Clone)]
pub(crate) struct Pass {
    pub is_backward: bool,
    inputs: Vec<String>,
}

impl Pass {
    /// The pass that a setting asks for, as in `backward=q,k,v`, if it is such a setting.
    pub fn read(name: &str, value: &str) -> Option<Result<Self>> {
        let is_backward =
            ["forward", "backward"].iter().position(|known| known.eq_ignore_ascii_case(name.trim()))? == 1;
        let inputs: Vec<_> = value.split([',', ' ', '+']).filter(|word| !word.is_empty()).map(String::from).collect();
        let lacks_inputs =
            || Error::new(format!("`{name}` takes the inputs that get a gradient, as in `{name}=q,k,v`"));
        Some(if inputs.is_empty() { Err(lacks_inputs()) } else { Ok(Self { is_backward, inputs }) })
    }

    /// This pass of `kernel`, under `constraints`. The inputs' names may be in any letter case. A backward kernel that is
    /// written `by_hand` gives all the gradients that it has, whichever were asked for.
    pub fn of(&self, kernel: &AnyKernel, by_hand: Option<AnyKernel>, constraints: Constraints) -> Result<AnyKernel> {
        let names: Vec<_> = kernel.parameters()?.into_iter().map(|parameter| parameter.name).collect();
        let mut inputs = self.inputs.iter().map(|word| spelled(word, &names).unwrap_or(word));
        let gradient = match by_hand {
            None => kernel.gradient(&Wrt::new(inputs))?,
            Some(backward) => {
                let gradient = AnyGradient::from_kernels(kernel, backward)?;
                let given = gradient.gradients().iter().filter(|it| it.output);
                let given: Vec<_> = given.filter_map(|it| it.name.strip_prefix(GRADIENT_PREFIX)).collect();
                if let Some(name) = inputs.find(|name| !given.contains(name)) {
                    let error = Error::new(format!("`{}` has no gradient for `{name}`", kernel.name()));
                    return Err(error.help(format!("it has one for each of {}", given.join(", "))));
                }
                gradient
            }
        };
        Ok(if self.is_backward { gradient.backward_kernel() } else { gradient.forward_kernel() }.with(constraints))
    }
}
