"""Vessels in retina photographs, with a published U-Net. See docs/recipes/retina.md."""

from recipe import arguments, tileloom

args = arguments(__doc__, "DRIVE, with its test folder", model="retina-unet", stride=24)
test, model = args.data / "test", args.out / "vessels"
source = [f"{args.model}/test_architecture.json", "--weights", f"{args.model}/test_best_weights.h5"]
steps = ["--preprocess", "gray,minmax,clahe,gamma=1.2,rescale"]
masks = ["--truth", test / "1st_manual", "--region", test / "mask"]
tiling = ["--stride", args.stride, "--blend", "mean", "--edge", "pad"]

tileloom("convert", *source, "--task", "segment", *steps, "--labels", "background,vessel", "--out", model, "--force")
tileloom("evaluate", model, test / "images", *masks, *tiling, "--out", args.out / "report")
