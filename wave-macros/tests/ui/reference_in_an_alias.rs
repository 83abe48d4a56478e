use wave::prelude::*;

dims!(M);

type Input = &'static Memory<(M,), f32>;

#[wave]
fn kernel(x: Input, out: &mut Memory<(M,), f32>) {
    write(read(x), out);
}

fn main() {
    let _ = kernel();
}
