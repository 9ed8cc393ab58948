import sys

from otel_ascend.cli.main import main

sys.exit(main())
