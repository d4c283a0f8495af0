"""`npu_rewrites`: operators that Neutron does not take become equal ones that it does."""
