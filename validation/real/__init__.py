"""What runs inside a stack's environment. Only this package imports torch, and it never imports willfit."""
