#!/usr/bin/env bash
# Usage: sbatch nightly.sbatch CONFIG.toml
# The job's own cores are the workers, unless the config has a [compute.slurm] table.
#SBATCH --job-name=streamfie
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=08:00:00
#SBATCH --output=streamfie-%j.log

exec streamfie run "$1"
