"""Tables, migrations, queries and the audit trail. Imports no DICOM library."""
