//! A fuzz target.
#![cfg_attr(fuzzing, no_main)]

kubecache_fuzz::target!(request);
