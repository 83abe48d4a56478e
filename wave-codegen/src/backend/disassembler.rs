//! LLVM's disassembler.

use super::Machine;
use super::llvm::{c_string, initialise};
use llvm_sys::disassembler::{LLVMCreateDisasmCPU, LLVMDisasmDispose, LLVMDisasmInstruction};
use std::ffi::CStr;
use std::ptr::null_mut;

/// The address and the text of each instruction in `code`.
pub(super) fn disassemble(code: &[u8], machine: &Machine) -> Result<Vec<(usize, String)>, String> {
    initialise();
    let [triple, processor] = [machine.triple, machine.target.name()].map(c_string);
    let (mut lines, mut address, mut line) = (Vec::new(), 0, [0; 256]);
    // SAFETY: LLVM only reads the bytes that it is given, and ends what it writes to `line` with a NUL.
    unsafe {
        let decoder = LLVMCreateDisasmCPU(triple.as_ptr(), processor.as_ptr(), null_mut(), 0, None, None);
        if decoder.is_null() {
            return Err("LLVM has no disassembler".into());
        }
        while let rest @ [_, ..] = &code[address..]
            && let (bytes, count) = (rest.as_ptr().cast_mut(), rest.len() as u64)
            && let size @ 1.. = LLVMDisasmInstruction(decoder, bytes, count, 0, line.as_mut_ptr(), line.len())
        {
            lines.push((address, CStr::from_ptr(line.as_ptr()).to_string_lossy().trim().to_owned()));
            address += size;
        }
        LLVMDisasmDispose(decoder);
    }
    if address == code.len() { Ok(lines) } else { Err(format!("LLVM cannot read its own code at byte {address}")) }
}
