use wave::prelude::*;

dims!(A, B, C, D, E, F, G, H, I);

#[wave]
fn kernel(out: &mut Memory<(A, B, C, D, E, F, G, H, I), f32>) {
    write(1.0, out);
}

fn main() {
    let _ = kernel();
}
