"""Faces: Eigenfaces and Fisherfaces, each by stratified 10-fold cross-validation. See docs/recipes/faces.md."""

from recipe import arguments, tileloom

args = arguments(__doc__, "one sub-folder for each person")
tileloom("crossval", args.data, "--head", "eigenfaces", "--out", args.out / "eigenfaces-report")
tileloom("crossval", args.data, "--head", "fisherfaces", "--out", args.out / "report")
