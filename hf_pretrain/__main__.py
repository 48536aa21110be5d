import sys

from hf_pretrain.cli.main import main

sys.exit(main())
