// Segments an image, from the .proto files alone:
//   npm install && node segment.js localhost:50051 vessels eye.png mask.png
const fs = require("fs");
const path = require("path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [address, model, input, output] = process.argv.slice(2);
const protos = loader.loadSync("tileloom/v1/vision.proto", { includeDirs: [path.join(__dirname, "../../protos")] });
const { VisionService } = grpc.loadPackageDefinition(protos).tileloom.v1;
const client = new VisionService(address, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });

client.segment({ model, image: { file: fs.readFileSync(input) } }, (error, reply) => {
  if (error) {
    console.error(error.details);
    process.exit(1);
  }
  fs.writeFileSync(output, reply.maskPng);
  console.log(`${output}: ${reply.tiles} tiles, by ${reply.model.name} ${reply.model.version}`);
});
