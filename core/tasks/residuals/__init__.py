"""The paper's task: correct each online field towards its offline value."""
