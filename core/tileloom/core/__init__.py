"""Plain functions and types that the server and the converter share. Nothing here knows gRPC or asyncio."""
