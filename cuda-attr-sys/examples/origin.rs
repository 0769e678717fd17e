//! Says where this build's bindings came from.

fn main() {
    match cuda_attr_sys::FALLBACK_REASON {
        None => println!("bindgen ran"),
        Some(reason) => println!("committed bindings, because {reason}"),
    }
}
