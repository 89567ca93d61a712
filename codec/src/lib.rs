//! The tensorwire data model and codec.
