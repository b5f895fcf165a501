//! The JSON Schemas of the two files, for editors. They come from the types that read the files.

use schemars::Schema;
use schemars::generate::SchemaSettings;

use crate::file::WorkflowFile;
use crate::node_file::Document;

/// That of a workflow file.
pub fn workflow() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<WorkflowFile>()
}

/// That of the node file.
pub fn node() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>()
}
