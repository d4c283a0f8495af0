import sys

from neutron_export.inspector.cli import main

if __name__ == "__main__":
    sys.exit(main())
