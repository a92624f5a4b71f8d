//! Backward ops, losses and optimiser steps.

pub const FAMILY: super::Family = &[];
