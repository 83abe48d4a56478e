//! The ways to spell a kernel's arguments.

use crate::{counting, unwritten};
use wave::prelude::*;

mod aliased {
    use wave::prelude::*;

    dims!(pub R, pub C);

    type Matrix<T> = Memory<(R, C), T>;
    type Column = Memory<(R,), i32>;
    type Factor = i32;

    #[wave]
    pub fn row_sums<T: Number>(x: &Matrix<T>, by: Factor, out: &mut Column) {
        for _ in reduction(C) {
            atomic_add(sum(read(x).cast::<i32>(), C) * by, out);
        }
    }
}

#[test]
fn any_type_may_be_an_alias() {
    let mut out = unwritten(&[2]);
    let kernel = aliased::row_sums::<i32>().with(Constraints::new().tiling(aliased::C, 2));
    kernel.launch(&Device::reference(), (&counting(&[2, 3]), 10, &mut out)).unwrap();
    assert_eq!(out.to_vec().unwrap(), [29, 119]);
}
