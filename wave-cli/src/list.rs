//! `wave list` and `wave devices`.

use wave::{Device, Parameter, Result};
use wave_harness::catalog::{Catalog, Registered};
use wave_harness::files;
use wave_harness::job::describe;
use wave_kernels::registry::{self, Entry};

pub(crate) fn kernels(catalog: &Catalog) -> Result<()> {
    let kernels: Result<Vec<_>> = match catalog {
        Catalog::Library => registry::ALL.iter().map(library_kernel).collect(),
        Catalog::Own(kernels) => kernels.iter().map(|kernel| own_kernel(kernel, catalog)).collect(),
    };
    files::print(&format!(
        "{}\nEach kernel also takes its sizes, as in `--set M=4096`, and any constraint, as in `--set workgroup.M=128`.\n",
        kernels?.join("\n")
    ))
}

fn library_kernel(entry: &Entry) -> Result<String> {
    let parameters = entry.with_every_input()?.parameters()?;
    let tensors = |output| {
        let tensors = parameters.iter().filter(|parameter| parameter.dims.is_some() && parameter.output == output);
        let note = |name: &str| if entry.optional.contains(&name) { " (optional)" } else { "" };
        tensors.map(|tensor| describe(tensor) + note(&tensor.name)).collect::<Vec<_>>().join("  ")
    };
    let settings = entry.settings.iter().map(|it| format!("  {:10} {} (default: {})\n", it.name, it.help, it.default));
    let (inputs, outputs, settings) = (tensors(false), tensors(true), settings.collect::<String>());
    Ok(format!("{}: {}\n  inputs     {inputs}\n  outputs    {outputs}\n{settings}", entry.name, entry.summary))
}

fn own_kernel(Registered { name, kernel, usual }: &Registered, catalog: &Catalog) -> Result<String> {
    let parameters = catalog.recipe(name, &[]).and_then(|_| kernel.parameters())?;
    let listed = |is_tensor: bool, output: bool| {
        let typed = |it: &Parameter| format!("{} {}", if is_tensor { describe(it) } else { it.name.clone() }, it.dtype);
        let wanted = parameters.iter().filter(|it| it.dims.is_some() == is_tensor && it.output == output);
        wanted.map(typed).collect::<Vec<_>>().join("  ")
    };
    let rows = [
        ("inputs", listed(true, false)),
        ("outputs", listed(true, true)),
        ("scalars", listed(false, false)),
        ("usually", usual.clone()),
    ];
    let rows = rows.iter().filter(|row| !row.1.is_empty()).map(|(title, text)| format!("  {title:10} {text}\n"));
    Ok(format!("{name}: {}\n{}", kernel.traced()?.location, rows.collect::<String>()))
}

pub(crate) fn devices() -> Result<()> {
    let mut devices = Vec::new();
    for kind in ["hip", "cuda"] {
        devices.push(Device::open(kind));
        devices.extend((1..).map(|number| Device::open(&format!("{kind}:{number}"))).take_while(Result::is_ok));
    }
    devices.extend(["emulator", "simulator", "reference"].map(Device::open));
    let best = Device::best().name();
    let line = |device: &Result<Device>| match device {
        Ok(device) if device.name() == best => format!("{device}, the default\n"),
        Ok(device) => format!("{device}\n"),
        Err(why) => format!("{why}\n"),
    };
    files::print(&devices.iter().map(line).collect::<String>())
}
