use wave::prelude::*;

dims!(M);

struct Options {
    value: f32,
}

#[wave]
fn kernel(options: &Options, out: &mut Memory<(M,), f32>) {
    write(options.value, out);
}

fn main() {
    let _ = kernel();
}
